//! What every topic imports.

pub use std::sync::Arc;

pub use crate::site::*;

/// The upstream's user who may read [`SECRET`].
pub const OWNER: Login = Login { user: "owner", password: "owners-s3cret" };
pub const SECRET: &str = "team/secret";
/// Large enough for a multipart upload.
pub const LARGE: usize = 17 * MIB;

pub struct Cluster {
    pub replicas: [Proxy; 3],
    pub upstream: Registry,
    pub tier: Arc<Tier>,
    config: String,
}

impl Cluster {
    pub fn start() -> Self {
        Self::on(Tier::new(), json!({}))
    }

    /// The replicas start at the same moment. They host [`OWN`], and `extra` is merged into their settings.
    pub fn on(tier: impl Into<Arc<Tier>>, extra: Value) -> Self {
        let (tier, upstream) = (tier.into(), Registry::start());
        let config = config(&upstream, all([hosting(), extra]));
        let replicas = std::thread::scope(|scope| {
            let start = |()| scope.spawn(|| Launch::replica(&tier, &config).start());
            [(); 3].map(start).map(|thread| thread.join().unwrap())
        });
        Self { replicas, upstream, tier, config }
    }

    /// One more, with an empty disk.
    pub fn fresh(&self) -> Proxy {
        Launch::replica(&self.tier, &self.config).start()
    }

    /// An image in [`SECRET`], which the first replica has served to its owner and shared.
    pub async fn private_image(&self) -> Image {
        let image = Image::new(99, &[100 * KIB]);
        self.upstream.set(|it| it.auth = Auth::Bearer);
        self.upstream.add_user(OWNER.user, OWNER.password);
        self.upstream.push(SECRET, "v1", &image);
        self.upstream.make_private(SECRET, &[OWNER.user]);
        owner(&self.replicas[0]).pull(SECRET, "v1").await.unwrap();
        self.tier.receives(image.contents()).await;
        image
    }

    /// No replica gives a stranger any of it, under its own name or under [`APP`].
    pub async fn assert_hidden(&self, image: &Image) {
        let blobs = image.blobs.iter().map(|blob| format!("blobs/{}", blob.digest));
        let routes = blobs.chain(["v1", image.digest()].map(|it| format!("manifests/{it}")));
        let routes: Vec<_> = routes.collect();
        let own = routes.iter().map(|route| format!("/v2/{SECRET}/{route}"));
        let borrowed = routes.iter().filter(|it| it.contains(':')).map(|route| format!("/v2/{APP}/{route}"));
        let paths: Vec<_> = own.chain(borrowed).collect();
        for path in &paths {
            join_all(self.replicas.iter().map(|replica| assert_refused(replica, path))).await;
        }
    }
}

async fn assert_refused(replica: &Proxy, path: &str) {
    for answer in [replica.client.head(path).await, replica.client.get(path).await] {
        assert!(matches!(answer.status, 401 | 404 | 503), "{path}: {answer:?}");
    }
}

pub fn owner(replica: &Proxy) -> Client {
    replica.client.ns(ORIGIN).basic(OWNER)
}

/// Waits, since a change may take a second to reach every replica.
pub async fn comes_to_serve(replica: &Proxy, repository: &str, tag: &str, image: &Image) {
    let serves = async || replica.client.pull(repository, tag).await.is_ok_and(|it| it == image.digest());
    eventually(&format!("{repository}:{tag} is served"), serves).await;
}

/// The command that imports an image under this name.
pub fn import(replica: &Proxy, name: &str, image: &Image) -> std::process::Command {
    replica.write("given.tar", Archive::layout(&[(name, image)]).tar());
    replica.cli(&format!("import {}", replica.path("given.tar").display()))
}

pub async fn begin_upload(replica: &Proxy) -> String {
    let answer = replica.admin().send(Method::POST, &format!("/v2/{OWN}/blobs/uploads/")).await;
    assert_status(&answer, 202);
    answer.header("location").unwrap().into()
}
