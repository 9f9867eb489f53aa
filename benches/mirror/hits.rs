//! Warm requests: the server on one core, and wrk on another.

use std::sync::Arc;

use serde::Deserialize;

use crate::measure::{GIB, Measure, Sample};
use crate::server::{Contender, REPOSITORY, Server, Setup, TAG, UPSTREAM};
use crate::support::image::OCI_MANIFEST;
use crate::support::programs::Shell;
use crate::support::{Auth, Authority, Client, Content, Image, KIB, Login, MIB, Registry, Tier, eventually};
use crate::usage::Meter;

const PRIVATE_REPOSITORY: &str = "bench/own";
const LOCAL_USER: Login = Login { user: "local", password: "local-password" };
const UPSTREAM_USER: Login = Login { user: "remote", password: "remote-password" };
const BCRYPT_COST: u32 = 10;

#[derive(Clone, Copy)]
pub enum Object {
    Tag,
    Manifest,
    Blob(usize),
}

#[derive(Clone, Copy)]
pub enum Credentials {
    LocalToken,
    LocalPassword,
    PullSecret,
}

#[derive(Clone, Copy)]
pub struct Hits {
    pub object: Object,
    pub tls: bool,
    pub credentials: Option<Credentials>,
    pub on_replica: bool,
}

impl Hits {
    pub fn of(object: Object) -> Self {
        Self { object, tls: false, credentials: None, on_replica: false }
    }

    pub fn prepare(self, seconds: u32) -> Bench {
        let image = Image::new(1, &[if let Object::Blob(size) = self.object { size } else { KIB }]);
        let upstream = Registry::start();
        upstream.push(REPOSITORY, TAG, &image);
        if let Some(Credentials::PullSecret) = self.credentials {
            upstream.set(|it| it.auth = Auth::Bearer);
            upstream.add_user(UPSTREAM_USER.user, UPSTREAM_USER.password);
            upstream.push(PRIVATE_REPOSITORY, TAG, &image);
            upstream.make_private(PRIVATE_REPOSITORY, &[UPSTREAM_USER.user]);
        }
        Bench { hits: self, seconds, image, upstream, authority: Authority::new() }
    }
}

pub struct Bench {
    hits: Hits,
    seconds: u32,
    image: Image,
    upstream: Registry,
    authority: Authority,
}

/// What wrk sends, over and over.
struct Request {
    path: String,
    authorization: Option<String>,
}

impl Bench {
    pub async fn sample(&self, contender: Contender) -> Sample {
        let is_replica = self.hits.on_replica && contender == Contender::Layerhaul;
        let tier = is_replica.then(|| Arc::new(Tier::new()));
        let server = self.start(contender, tier.as_ref()).await;
        let client = Client::trusting(&server.url, &self.authority.pem());
        let credentials = self.hits.credentials.filter(|_| contender != Contender::Anonymous);
        let request = self.request(&client, credentials).await;
        self.warm(&client, &request).await;
        if let Some(tier) = &tier {
            tier.receives([self.content()]).await;
        }

        let meter = Meter::start(server.pid.unwrap());
        let load = self.wrk(&server, &request).await;
        let usage = meter.finish();

        let mut sample = Sample::from([(Measure::Heap, usage.peak_heap)]);
        if self.is_large() {
            sample.insert(Measure::Throughput, load.bytes / load.seconds);
            sample.insert(Measure::Cpu, usage.cpu_seconds / (load.bytes / GIB));
        } else {
            sample.insert(Measure::Requests, load.requests / load.seconds);
        }
        sample
    }

    fn content(&self) -> &Content {
        match self.hits.object {
            Object::Tag | Object::Manifest => &self.image.manifest,
            Object::Blob(_) => &self.image.layers()[0],
        }
    }

    fn is_large(&self) -> bool {
        self.content().size() >= MIB
    }

    async fn start(&self, contender: Contender, tier: Option<&Arc<Tier>>) -> Server {
        let (auth, users) = match self.hits.credentials {
            Some(_) => ("auth: {htpasswdFile: users}", LOCAL_USER.htpasswd(BCRYPT_COST)),
            None => ("", String::new()),
        };
        let settings = &format!("cache: {{tagTtl: 1h}}\n{auth}");
        let tls = self.hits.tls.then_some(&self.authority);
        Setup { upstream: &self.upstream, one_core: true, tls, settings, users: &users, tier }
            .start(contender)
            .await
    }

    async fn request(&self, client: &Client, credentials: Option<Credentials>) -> Request {
        let is_private = matches!(credentials, Some(Credentials::PullSecret));
        let repository = if is_private { PRIVATE_REPOSITORY } else { REPOSITORY };
        let digest = &self.content().digest;
        let path = match self.hits.object {
            Object::Tag => format!("/v2/{repository}/manifests/{TAG}?ns={UPSTREAM}"),
            Object::Manifest => format!("/v2/{repository}/manifests/{digest}?ns={UPSTREAM}"),
            Object::Blob(_) => format!("/v2/{repository}/blobs/{digest}?ns={UPSTREAM}"),
        };
        let authorization = match credentials {
            None => None,
            Some(Credentials::LocalPassword) => Some(LOCAL_USER.basic()),
            Some(Credentials::LocalToken) => Some(client.token_for("/v2/", Some(LOCAL_USER)).await),
            Some(Credentials::PullSecret) => Some(client.token_for(&path, Some(UPSTREAM_USER)).await),
        };
        Request { path, authorization }
    }

    /// docker-registry stores a blob some time after it has first served it.
    async fn warm(&self, client: &Client, request: &Request) {
        let client =
            request.authorization.as_ref().map_or_else(|| client.clone(), |it| client.authorized(it));
        client.get(&request.path).await.assert_is(self.content());
        eventually("the cache is warm", async || {
            self.upstream.reset_counts();
            client.get(&request.path).await.assert_is(self.content());
            self.upstream.blob_bytes_sent() == 0
        })
        .await;
    }

    async fn wrk(&self, server: &Server, request: &Request) -> Load {
        let shell = Shell::new();
        let mut script = format!("wrk.headers.Accept = {OCI_MANIFEST:?}\n{}", include_str!("summary.lua"));
        script.extend(request.authorization.iter().map(|it| format!("wrk.headers.Authorization = {it:?}\n")));
        shell.write("script.lua", script);

        let connections = if self.is_large() { 4 } else { 64 };
        let options = format!("-t 1 -c {connections} -d {} --timeout 30 -s script.lua", self.seconds);
        let output = shell.run(&format!("taskset -c 1 wrk {options} {}{}", server.url, request.path)).await;
        let load: Load = serde_json::from_str(output.lines().last().unwrap()).unwrap();
        assert!(load.errors == 0 && load.bytes > 0.0, "not every request succeeded:\n{output}");
        load
    }
}

/// The line that `summary.lua` prints.
#[derive(Deserialize)]
struct Load {
    seconds: f64,
    requests: f64,
    bytes: f64,
    errors: u64,
}
