//! Blobs on their way into a hosted registry.

use tokio::io::AsyncWriteExt;

use crate::site::*;

async fn begin(client: &Client) -> String {
    let answer = client.send(Method::POST, &format!("/v2/{OWN}/blobs/uploads/")).await;
    assert_status(&answer, 202);
    answer.header("location").unwrap().into()
}

async fn patch(client: &Client, upload: &str, blob: &Content, range: std::ops::Range<usize>) -> Answer {
    let client = client.with_header("content-range", &format!("{}-{}", range.start, range.end - 1));
    client.write(Method::PATCH, upload, &blob.bytes[range]).await
}

async fn finish(client: &Client, upload: &str, blob: &Content, from: usize) -> Answer {
    client.write(Method::PUT, &format!("{upload}?digest={}", blob.digest), &blob.bytes[from..]).await
}

async fn a_blob_arrives(blob: Content, chunk_ends: &[usize]) {
    let (_upstream, proxy, admin) = start_hosting(json!({}));
    let (upload, mut sent) = (begin(&admin).await, 0);

    for &end in chunk_ends {
        let answer = patch(&admin, &upload, &blob, std::mem::replace(&mut sent, end)..end).await;
        assert_eq!((answer.status, answer.header("range")), (202, Some(&*format!("0-{}", end - 1))));
    }
    let answer = finish(&admin, &upload, &blob, sent).await;

    assert_eq!((answer.status, answer.header("docker-content-digest")), (201, Some(&*blob.digest)));
    proxy.client.get(answer.header("location").unwrap()).await.assert_is(&blob);
    assert_eq!(admin.get(&upload).await.error(), (404, "BLOB_UPLOAD_UNKNOWN".into()));
}

cases!(a_blob_arrives {
    in_one_piece: Content::layer(1, 5 * MIB), &[];
    in_chunks: Content::layer(1, 5 * MIB), &[1, 3 * MIB, 5 * MIB];
    with_a_last_chunk: Content::layer(1, KIB), &[100];
    empty: Content::layer(1, 0), &[];
    under_sha512: Content::layer(1, 3 * MIB).sha512(), &[MIB];
});

#[tokio::test]
async fn an_upload_resumes_where_it_broke_off() {
    let ((_upstream, proxy, admin), blob) = (start_hosting(json!({})), Content::layer(1, 200 * KIB));
    let (upload, token) = (begin(&admin).await, proxy.admin_token());
    let mut stream = tokio::net::TcpStream::connect(proxy.address()).await.unwrap();
    let head = format!(
        "PATCH {upload} HTTP/1.1\r\nHost: proxy.test\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n",
        blob.size()
    );
    stream.write_all(&[head.as_bytes(), &blob.bytes[..5000]].concat()).await.unwrap();
    stream.shutdown().await.unwrap();
    eventually("the part is there", async || admin.get(&upload).await.header("range") == Some("0-4999"))
        .await;

    for start in [0, 6000] {
        let refusal = patch(&admin, &upload, &blob, start..7000).await;
        assert_eq!((refusal.status, refusal.header("range")), (416, Some("0-4999")));
    }

    assert_status(&finish(&admin, &upload, &blob, 5000).await, 201);
    proxy.client.blob(OWN, &blob).await.assert_is(&blob);
}

#[tokio::test]
async fn wrong_bytes_and_cancelled_uploads_leave_nothing() {
    let ((_upstream, proxy, admin), blob) = (start_hosting(json!({})), Content::layer(1, 100 * KIB));
    let (wrong, cancelled) = (begin(&admin).await, begin(&admin).await);
    patch(&admin, &cancelled, &blob, 0..KIB).await;

    assert_eq!(finish(&admin, &wrong, &blob, 1).await.error(), (400, "DIGEST_INVALID".into()));
    assert_status(&admin.get(&cancelled.replace("own/app", "own/other")).await, 404);
    assert_status(&admin.send(Method::DELETE, &cancelled).await, 204);

    assert_status(&admin.blob(OWN, &blob).await, 404);
    eventually("the files are gone", async || proxy.stored_files().is_empty()).await;
}

#[tokio::test]
async fn an_abandoned_upload_counts_against_the_cap() {
    let (_upstream, proxy, admin) = start_hosting(capped("1MiB"));
    let ([abandoned, other], upload) =
        ([1, 2].map(|seed| Content::layer(seed, 600 * KIB)), begin(&admin).await);
    assert_status(&patch(&admin, &upload, &abandoned, 0..600 * KIB).await, 202);

    // On a connection of its own, which is closed with the body unread.
    let refused = Client::new(&proxy.url).authorized(&format!("Bearer {}", proxy.admin_token()));
    assert_status(&refused.put_blob(OWN, &other).await, 507);

    admin.send(Method::DELETE, &upload).await;
    assert_status(&admin.put_blob(OWN, &other).await, 201);
}

#[tokio::test]
async fn abandoned_uploads_and_blobs_with_no_manifest_expire() {
    let (upstream, mut proxy, admin) = start_hosting(json!({}));
    let (image, lone) = (Image::new(1, &[KIB]), Content::layer(2, KIB));
    admin.push(OWN, "v1", &image).await;
    assert_status(&admin.put_blob(OWN, &lone).await, 201);
    proxy.write_config(&config(&upstream, all([hosting(), json!({"timeouts": {"upload": "1s"}})])));
    proxy.restart();
    let admin = proxy.admin();
    let upload = begin(&admin).await;
    patch(&admin, &upload, &lone, 0..100).await;

    eventually("only the image is left", async || proxy.stored_files().len() == 3).await;

    assert_status(&admin.get(&upload).await, 404);
    assert_status(&admin.blob(OWN, &lone).await, 404);
    proxy.client.pull(OWN, "v1").await.unwrap();
}
