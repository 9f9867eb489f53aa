//! Once a permitted client has warmed a private image, strangers get nothing of it by any route.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cast::*;

const LIAR: &str = "public/liar";

#[derive(Clone, Debug)]
struct Probe {
    method: Method,
    /// What follows the repository's name.
    route: String,
    header: Option<(&'static str, String)>,
}

impl Probe {
    async fn send(&self, client: &Client, repository: &str) -> Answer {
        let client = self.header.iter().fold(client.clone(), |it, (name, value)| it.with_header(name, value));
        within(PATIENCE, client.send(self.method.clone(), &format!("/v2/{repository}/{}", self.route))).await
    }

    /// Returns the status of the refusal.
    async fn assert_refused(&self, client: &Client, repository: &str, image: &Image) -> u16 {
        let answer = self.send(client, repository).await;
        let told =
            ["docker-content-digest", "content-range", "etag"].iter().any(|it| answer.header(it).is_some());
        assert!(answer.status >= 400 && !told, "{repository} {self:?}: {answer:?}");
        if !self.route.contains(image.digest()) {
            assert_lacks(&answer.text(), image.digest());
        }
        answer.status
    }
}

/// Every way to ask for a blob.
fn blob_probes(blob: &Content) -> Vec<Probe> {
    let mut probes = probes_of(&format!("blobs/{}", blob.digest), blob);
    let range =
        |range: &str| Probe { header: Some(("range", format!("bytes={range}"))), ..probes[0].clone() };
    let ranges = ["0-99", "100-", "-100"].map(range);
    probes.extend(ranges);
    probes
}

fn probes_of(route: &str, content: &Content) -> Vec<Probe> {
    let conditional = Some(("if-none-match", format!("\"{}\"", content.digest)));
    let ways = [(Method::GET, None), (Method::HEAD, None), (Method::GET, conditional)];
    ways.map(|(method, header)| Probe { method, route: route.into(), header }).into()
}

fn digest_probes(image: &Image) -> Vec<Probe> {
    let manifest = probes_of(&format!("manifests/{}", image.digest()), &image.manifest);
    manifest.into_iter().chain(image.layers().iter().flat_map(blob_probes)).collect()
}

fn all_probes(image: &Image) -> Vec<Probe> {
    let lists = ["tags/list".into(), format!("referrers/{}", image.digest())];
    let lists = lists.map(|route| Probe { method: Method::GET, route, header: None });
    [digest_probes(image), probes_of("manifests/v1", &image.manifest), lists.into()].concat()
}

/// A public manifest that names the layers of `image`, in a repository that lacks them.
fn publish_liar(upstream: &Registry, image: &Image) {
    upstream.push(LIAR, "v1", &Image::of_layers(8, image.layers().to_vec()));
    image.layers().iter().for_each(|layer| upstream.delete(LIAR, &layer.digest));
}

/// The `Authorization` values of those who may not read [`APP`].
async fn strangers_logins(proxy: &Proxy) -> Vec<String> {
    let mut logins = vec![proxy.client.token_for(&manifest_path("v1"), None).await, "Bearer forged".into()];
    for login in [GUESSER, OUTSIDER, NOT_ALICE, BOB] {
        logins.extend([login.basic(), pod_token(proxy, login).await]);
    }
    logins
}

fn strangers(proxy: &Proxy, logins: &[String]) -> Vec<Client> {
    // They all ask at once, and the scripted upstream's sockets are in this process too.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let node = proxy.client.ns(ORIGIN);
    logins.iter().map(|login| node.authorized(login)).chain([proxy.client.clone(), node.clone()]).collect()
}

#[derive(Clone, Copy)]
enum Permitted {
    ByPullSecret,
    ByRule,
}

impl Permitted {
    fn start(self, upstream: &Registry) -> Proxy {
        match self {
            Self::ByPullSecret => launch(upstream, &[]).start(),
            Self::ByRule => launch(upstream, &[owners_login(), local_users(), alice_pulls_private()]).start(),
        }
    }

    fn client(self, proxy: &Proxy) -> Client {
        match self {
            Self::ByPullSecret => proxy.client.ns(ORIGIN).basic(OWNER),
            Self::ByRule => proxy.client.basic(ALICE),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Outage,
    Restart,
}

async fn strangers_get_nothing(permitted: Permitted, events: &[Event]) {
    let (upstream, image) = private_upstream(Auth::Bearer);
    upstream.push_untagged(APP, &Image::artifact(9, "application/x.signature").about(&image));
    publish_liar(&upstream, &image);
    let mut proxy = permitted.start(&upstream);
    let logins = strangers_logins(&proxy).await;
    permitted.client(&proxy).pull(APP, "v1").await.unwrap();
    for probe in all_probes(&image) {
        let answer = probe.send(&permitted.client(&proxy), APP).await;
        assert!(answer.status < 400, "{probe:?}: {answer:?}");
    }
    proxy.client.pull(PUBLIC, "v1").await.unwrap();
    // Neither reading of the liar may link the layers to it.
    assert!(may_pull(&permitted.client(&proxy), LIAR).await && may_pull(&proxy.client, LIAR).await);

    for event in events {
        match event {
            Event::Outage => upstream.stop(),
            Event::Restart => proxy.restart(),
        }
    }

    let is_down = events.contains(&Event::Outage);
    let try_everything = async |stranger: &Client| {
        let targets = [
            (APP, all_probes(&image), 401),
            (PUBLIC, digest_probes(&image), 404),
            (LIAR, digest_probes(&image), 404),
        ];
        for (repository, probes, expected) in targets {
            let statuses =
                join_all(probes.iter().map(|it| it.assert_refused(stranger, repository, &image))).await;
            let is_right = |&status: &u16| status == expected || status == 401 || is_down && status >= 500;
            assert!(statuses.iter().all(is_right), "{repository}: {statuses:?}");
        }
        for page in ["/v2/_catalog", "/metrics"] {
            let text = stranger.get(page).await.text();
            [APP, image.digest()].iter().for_each(|secret| assert_lacks(&text, secret));
        }
    };
    join_all(strangers(&proxy, &logins).iter().map(try_everything)).await;
    proxy.client.pull(PUBLIC, "v1").await.unwrap();
}

cases!(strangers_get_nothing {
    after_a_pull_secret: Permitted::ByPullSecret, &[];
    after_a_pull_secret_and_an_outage: Permitted::ByPullSecret, &[Event::Outage];
    after_a_pull_secret_and_a_restart: Permitted::ByPullSecret, &[Event::Restart];
    after_a_pull_secret_an_outage_and_a_restart: Permitted::ByPullSecret, &[Event::Outage, Event::Restart];
    after_a_rule: Permitted::ByRule, &[];
    after_a_rule_and_an_outage: Permitted::ByRule, &[Event::Outage];
    after_a_rule_and_a_restart: Permitted::ByRule, &[Event::Restart];
    after_a_rule_an_outage_and_a_restart: Permitted::ByRule, &[Event::Outage, Event::Restart];
});

async fn strangers_cannot_join_a_fill(permitted: Permitted) {
    let (upstream, image) = private_upstream(Auth::Bearer);
    publish_liar(&upstream, &image);
    let proxy = permitted.start(&upstream);
    let strangers = strangers(&proxy, &strangers_logins(&proxy).await);
    let layer = &image.layers()[0];
    let hold = upstream.inject(layer, Fault::HoldAt(MIB / 2));
    assert!(may_pull(&permitted.client(&proxy), APP).await && may_pull(&proxy.client, LIAR).await);
    let download = Download::begin(&permitted.client(&proxy), layer, KIB).await;

    for repository in [APP, PUBLIC, LIAR] {
        for probe in blob_probes(layer) {
            join_all(strangers.iter().map(|it| probe.assert_refused(it, repository, &image))).await;
        }
    }

    hold.lift();
    download.finish().await.assert_is(layer);
}

cases!(strangers_cannot_join_a_fill {
    of_a_pull_secret: Permitted::ByPullSecret;
    of_a_rule: Permitted::ByRule;
});

#[tokio::test]
async fn strangers_do_not_share_a_permitted_clients_lookup() {
    let (upstream, image) = private_upstream(Auth::Bearer);
    upstream.set(|it| it.link.request_delay = Duration::from_millis(50));
    let proxy = launch(&upstream, &[]).start();
    let node = proxy.client.ns(ORIGIN);
    let clients = [node.basic(OWNER), node.basic(GUESSER), node.basic(OUTSIDER), node];

    for path in [manifest_path("v1"), manifest_path("v1"), blob_path(image.config())] {
        let answers = join_all(clients.iter().map(|client| client.get(&path))).await;
        assert_eq!(Vec::from_iter(answers.iter().map(|it| it.status)), [200, 401, 401, 401], "{path}");
    }
}

/// Each probe has a repository of its own, so that none profits from the refusal of another.
async fn a_repository_that_turned_private_gives_nothing(extra: Value, restart: bool) {
    let (upstream, image) = private_upstream(Auth::Bearer);
    let mut proxy = launch(&upstream, &[short_memory(), extra]).start();
    let probes = all_probes(&image);
    let names = Vec::from_iter((0..probes.len()).map(|number| format!("turned/app{number}")));
    for (name, probe) in names.iter().zip(&probes) {
        upstream.push(name, "v1", &image);
        proxy.client.pull(name, "v1").await.unwrap();
        assert!(probe.send(&proxy.client, name).await.status < 400, "{probe:?}");
    }

    names.iter().for_each(|name| upstream.make_private(name, &[OWNER.user]));
    if restart {
        proxy.restart();
    }
    memory_fades().await;

    assert_lacks(&proxy.client.get("/v2/_catalog").await.text(), "turned/");
    publish_liar(&upstream, &image);
    assert!(may_pull(&proxy.client, LIAR).await);
    assert_eq!(proxy.client.blob(LIAR, &image.layers()[0]).await.status, 404);
    for (name, probe) in names.iter().zip(&probes) {
        assert_eq!(probe.assert_refused(&proxy.client, name, &image).await, 401, "{probe:?}");
    }

    upstream.stop();
    proxy.restart();
    join_all(probes.iter().map(|probe| probe.assert_refused(&proxy.client, &names[0], &image))).await;
}

cases!(a_repository_that_turned_private_gives_nothing {
    without_a_configured_login: json!({}), false;
    though_the_configured_login_reads_it: owners_login(), false;
    after_a_restart: owners_login(), true;
});

async fn a_dishonest_upstream_cannot_claim_a_private_layer(during_its_fill: bool) {
    let (upstream, image) = private_upstream(Auth::Bearer);
    let (layer, dishonest) = (&image.layers()[0], Registry::start());
    let fake = Content { bytes: vec![0; layer.size()].into(), ..layer.clone() };
    dishonest.push(APP, "v1", &Image::of_layers(8, [fake]));
    let proxy = launch(&upstream, &[json!({"upstreams": {OTHER: {"url": dishonest.url()}}})]).start();
    let (owner, stranger) = (pod(&proxy, OWNER).await, proxy.client.ns(OTHER));
    let hold = upstream.inject(layer, Fault::HoldAt(MIB / 2));
    let download = Download::begin(&owner, layer, KIB).await;
    let finish = async {
        if during_its_fill {
            eventually("the stranger has asked", async || dishonest.count(layer) > 0).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        hold.lift();
        download.finish().await.assert_is(layer);
    };
    let claim = async {
        assert!(may_pull(&stranger, APP).await);
        stranger.head(&blob_path(layer)).await;
        for answer in join_all(blob_probes(layer).iter().map(|probe| probe.send(&stranger, APP))).await {
            assert!(answer.status >= 400 || answer.body.iter().all(|&byte| byte == 0), "{answer:?}");
        }
    };

    if during_its_fill {
        tokio::join!(finish, claim);
    } else {
        finish.await;
        claim.await;
    }

    owner.blob(APP, layer).await.assert_is(layer);
}

cases!(a_dishonest_upstream_cannot_claim_a_private_layer {
    that_is_held: false;
    that_is_arriving: true;
});

#[tokio::test]
async fn a_registry_without_a_dot_is_not_taken_for_a_namespace_on_docker_hub() {
    let ((upstream, image), hub) = (private_upstream(Auth::Bearer), Registry::start());
    let (layer, namesake) = (&image.layers()[0], format!("intranet/{APP}"));
    hub.push(&namesake, "v1", &Image::of_layers(8, [layer.clone()]));
    hub.delete(&namesake, &layer.digest);
    let both = json!({"upstreams": {"intranet": {"url": upstream.url()}, "docker.io": {"url": hub.url()}}});
    let proxy = launch(&upstream, &[both]).start();
    proxy.client.ns("intranet").basic(OWNER).pull(APP, "v1").await.unwrap();

    let stranger = proxy.client.ns("docker.io");
    assert!(may_pull(&stranger, &namesake).await);
    assert_eq!(stranger.blob(&namesake, layer).await.status, 404);
}

#[tokio::test]
async fn a_mirror_makes_nothing_public_that_the_upstream_refuses() {
    let ((upstream, image), mirror) = (private_upstream(Auth::Bearer), Registry::start());
    mirror.push(APP, "v1", &image);
    let proxy = launch(&upstream, &[origin(json!({"mirrors": [{"url": mirror.url()}]}))]).start();
    pod(&proxy, OWNER).await.pull(APP, "v1").await.unwrap();

    for probe in all_probes(&image) {
        assert_eq!(probe.assert_refused(&proxy.client, APP, &image).await, 401, "{probe:?}");
    }
}

#[tokio::test]
async fn a_mirrors_login_opens_nothing_while_the_upstream_is_down() {
    let ((upstream, image), (mirror, _)) = (private_upstream(Auth::Bearer), private_upstream(Auth::Bearer));
    let mirrors = json!([{"url": mirror.url(), "username": OWNER.user, "password": OWNER.password}]);
    let proxy = launch(&upstream, &[origin(json!({"mirrors": mirrors}))]).start();

    upstream.stop();

    join_all(all_probes(&image).iter().map(|probe| probe.assert_refused(&proxy.client, APP, &image))).await;
    proxy.client.pull(PUBLIC, "v1").await.unwrap();
}

#[tokio::test]
async fn a_status_that_an_outage_left_unknown_gives_503() {
    let (upstream, image) = private_upstream(Auth::Bearer);
    let fail_anonymous = |seen: &Seen, reply: &mut Reply| {
        if seen.header("authorization").or(seen.parameter("grant_type")).is_none() {
            *reply = Reply::error(500, "UNKNOWN");
        }
    };
    upstream.inject(Kind::Token, Fault::script(fail_anonymous));
    let proxy = Permitted::ByRule.start(&upstream);
    proxy.client.basic(ALICE).pull(APP, "v1").await.unwrap();

    for path in [manifest_path("v1"), blob_path(&image.layers()[0])] {
        assert_eq!(proxy.client.get(&path).await.status, 503, "{path}");
    }
}
