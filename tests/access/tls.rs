//! HTTPS with HTTP/1.1 and HTTP/2, and client certificates.

use http::Version;
use reqwest::Certificate;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::cast::*;

/// A server with a certificate from `authority`.
fn launch_tls(upstream: &Registry, authority: &Authority, extras: &[Value]) -> Launch {
    let tls = json!({"tls": {"certFile": "tls.crt", "keyFile": "tls.key"}});
    let Identity { cert, key } = authority.issue("layerhaul");
    let launch = launch(upstream, &[extras, &[tls]].concat());
    launch.file("tls.crt", cert).file("tls.key", key).trusting(&authority.pem())
}

/// It offers HTTP/2 by ALPN, unless `version` is HTTP/1.1.
fn connect(proxy: &Proxy, authority: &Authority, version: Version, identity: Option<Identity>) -> Client {
    Client::built(&proxy.url, |builder| {
        let builder = builder.tls_certs_only([Certificate::from_pem(authority.pem().as_bytes()).unwrap()]);
        let builder = if version == Version::HTTP_11 { builder.http1_only() } else { builder };
        let pem = identity.map(|it| reqwest::Identity::from_pem((it.cert + &it.key).as_bytes()).unwrap());
        pem.into_iter().fold(builder, reqwest::ClientBuilder::identity)
    })
}

async fn is_reachable(client: &Client) -> bool {
    client.request(Method::GET, "/healthz").send().await.is_ok()
}

async fn logins_pulls_ranges_and_aborts_work(version: Version) {
    let ((upstream, image), authority) = (private_upstream(Auth::Bearer), Authority::new());
    let proxy = launch_tls(&upstream, &authority, &[]).start();
    let node = connect(&proxy, &authority, version, None).ns(ORIGIN);
    let challenge = node.manifest(APP, "v1").await.challenge();
    assert!(challenge.realm.starts_with(&format!("https://{}/v2/token", proxy.address())), "{challenge:?}");
    let pod = node.authorized(&node.post_for_token(&challenge, OWNER).await.bearer().unwrap());
    let layer = &image.layers()[0];

    for _cold_and_warm in 0..2 {
        assert_eq!(pod.pull(APP, "v1").await.unwrap(), image.digest());
    }
    let tail = pod.range("1000-").open_blob(APP, layer).await;
    assert_eq!(tail.version(), version);
    assert!(Answer::read(tail).await.body == layer.bytes[1000..]);
    // The same connection has just carried the owner's token.
    assert_eq!(node.blob(APP, layer).await.status, 401);

    let spoiled = publish_blob(&upstream, MIB);
    upstream.inject(&spoiled, Fault::FlipAt(700));
    upstream.inject(&spoiled, Fault::NoLength);
    if let Ok(response) = pod.request(Method::GET, &blob_path(&spoiled)).send().await {
        assert!(!Answer::read(response).await.is_whole());
    }
}

cases!(logins_pulls_ranges_and_aborts_work {
    over_http_1: Version::HTTP_11;
    over_http_2: Version::HTTP_2;
});

async fn a_certificates_common_name_is_its_user(version: Version) {
    let ((upstream, _), authority, clients) =
        (private_upstream(Auth::Open), Authority::new(), Authority::new());
    let extras = [json!({"tls": {"clientCaFile": "clients.pem"}}), only_alice()];
    let proxy = launch_tls(&upstream, &authority, &extras).file("clients.pem", clients.pem()).start();
    let presenting = |identity| connect(&proxy, &authority, version, identity);

    presenting(Some(clients.issue(ALICE.user))).pull(APP, "v1").await.unwrap();

    assert!(!may_pull(&presenting(Some(clients.issue(BOB.user))), APP).await);
    assert!(!may_pull(&presenting(None), APP).await);
    assert!(presenting(Some(authority.issue(ALICE.user))).pull(APP, "v1").await.is_err());
}

cases!(a_certificates_common_name_is_its_user {
    over_http_1: Version::HTTP_11;
    over_http_2: Version::HTTP_2;
});

#[tokio::test]
async fn a_handshake_that_never_comes_blocks_nobody_and_is_cut_off() {
    let (upstream, image) = private_upstream(Auth::Open);
    let proxy =
        launch_tls(&upstream, &Authority::new(), &[json!({"timeouts": {"clientIdle": "1s"}})]).start();
    let silent = join_all((0..20).map(|_| TcpStream::connect(proxy.address()))).await;

    assert!(Client::new(&format!("http://{}", proxy.address())).pull(APP, "v1").await.is_err());
    within(seconds(3), pull(&proxy, "v1", &image)).await;

    for stream in silent {
        let _closed_or_reset = within(PATIENCE, stream.unwrap().read_to_end(&mut Vec::new())).await;
    }
}

async fn a_new_certificate_is_served_without_dropping_a_transfer(version: Version) {
    let (upstream, old, new) = (Registry::start(), Authority::new(), Authority::new());
    let proxy = launch_tls(&upstream, &old, &[]).start();
    let blob = publish_blob(&upstream, MIB);
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB / 2));
    let download = Download::begin(&connect(&proxy, &old, version, None), &blob, 1).await;
    let Identity { cert, key } = new.issue("layerhaul");

    proxy.write("tls.crt", cert);
    let is_refused = async || proxy.metric(r#"layerhaul_reloads_total{result="error"}"#).await > 0.0;
    eventually("the certificate without its key is refused", is_refused).await;
    assert!(is_reachable(&connect(&proxy, &old, version, None)).await);
    proxy.write("tls.key", key);

    eventually("the new pair is served", async || is_reachable(&connect(&proxy, &new, version, None)).await)
        .await;
    hold.lift();
    download.finish().await.assert_is(&blob);
}

cases!(a_new_certificate_is_served_without_dropping_a_transfer {
    over_http_1: Version::HTTP_11;
    over_http_2: Version::HTTP_2;
});
