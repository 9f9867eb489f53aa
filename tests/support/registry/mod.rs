//! A scripted upstream: a registry, its token service and its CDN, each on a loopback port.
//!
//! A request is logged, answered honestly (`routes`, `auth`), spoiled by whichever faults match it
//! (`fault`), and then sent (`reply`) over a link that may be slow (`link`).

mod auth;
mod fault;
mod link;
mod listener;
mod reply;
mod request;
mod routes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;

pub use auth::Auth;
pub use fault::{Fault, Injected, On};
pub use link::Link;
pub use reply::Reply;
pub use request::{Kind, Seen, Service};

use super::{Authority, Content, Image};
use listener::Listener;

/// How the registry behaves when nothing is broken. Change it at any time with [`Registry::set`].
#[derive(Default)]
pub struct Settings {
    pub auth: Auth,
    /// Passwords by user.
    pub users: HashMap<String, String>,
    /// Users by identity (refresh) token.
    pub identity_tokens: HashMap<String, String>,
    /// Who may read each private repository. All other repositories are public.
    pub readers: HashMap<String, Vec<String>>,
    /// Replaces the bearer challenge, one header line each; `{realm}` and `{scope}` are filled in.
    pub challenges: Vec<String>,
    /// What comes before `/v2`.
    pub base_path: String,
    /// Whether blob requests are redirected to the CDN.
    pub cdn: bool,
    /// Whether manifests and tag lists are redirected too.
    pub redirect_everything: bool,
    /// How many relative redirects come before the one to the CDN.
    pub relative_redirects: usize,
    pub referrers_api: bool,
    /// The most tags or referrers on one page.
    pub page_size: Option<usize>,
    pub ignore_ranges: bool,
    pub link: Link,
}

#[derive(Default)]
struct Repository {
    tags: BTreeMap<String, String>,
    manifests: BTreeMap<String, Content>,
    blobs: HashMap<String, Content>,
}

impl Repository {
    fn add(&mut self, image: &Image) {
        self.manifests.insert(image.digest().into(), image.manifest.clone());
        self.blobs.extend(image.blobs.iter().map(|blob| (blob.digest.clone(), blob.clone())));
        image.children.iter().for_each(|child| self.add(child));
    }
}

#[derive(Default)]
struct State {
    settings: Settings,
    urls: HashMap<Service, String>,
    repositories: HashMap<String, Repository>,
    tokens: HashMap<String, auth::Grant>,
    /// The signature that the CDN accepts.
    signature: u64,
    faults: Vec<Injected>,
    log: Vec<Seen>,
    /// Bytes of blobs handed to the network, by digest.
    sent: HashMap<String, usize>,
    connections: usize,
    shared_pace: link::Pace,
}

type Shared = Arc<Mutex<State>>;

/// It runs on threads of its own, so a test may block while it serves.
pub struct Registry {
    state: Shared,
    listeners: HashMap<Service, Listener>,
}

impl Registry {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    pub fn start_tls(authority: &Authority) -> Self {
        Self::start_with(Some(authority.server_config(None)))
    }

    pub fn start_with(tls: Option<Arc<ServerConfig>>) -> Self {
        let state = Shared::default();
        let listen = |service| (service, Listener::start(service, state.clone(), tls.clone()));
        let listeners = HashMap::from([Service::Registry, Service::Token, Service::Cdn].map(listen));
        state.lock().urls = listeners.iter().map(|(&service, listener)| (service, listener.url())).collect();
        Self { state, listeners }
    }

    pub fn url(&self) -> String {
        self.url_of(Service::Registry)
    }

    pub fn url_of(&self, service: Service) -> String {
        self.listeners[&service].url()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.listeners[&Service::Registry].address().to_string()
    }

    /// Adds an image and points `tag` at it.
    pub fn push(&self, repository: &str, tag: &str, image: &Image) {
        self.edit(repository, |it| {
            it.add(image);
            it.tags.insert(tag.into(), image.digest().into());
        });
    }

    pub fn push_untagged(&self, repository: &str, image: &Image) {
        self.edit(repository, |it| it.add(image));
    }

    pub fn push_blob(&self, repository: &str, blob: &Content) {
        self.edit(repository, |it| drop(it.blobs.insert(blob.digest.clone(), blob.clone())));
    }

    /// Removes a tag, a manifest or a blob.
    pub fn delete(&self, repository: &str, reference: &str) {
        self.edit(repository, |it| {
            it.tags.remove(reference);
            it.manifests.remove(reference);
            it.blobs.remove(reference);
        });
    }

    fn edit(&self, repository: &str, change: impl FnOnce(&mut Repository)) {
        change(self.state.lock().repositories.entry(repository.into()).or_default());
    }

    pub fn set(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.state.lock().settings);
    }

    /// Adds a user, or changes a password.
    pub fn add_user(&self, user: &str, password: &str) {
        self.set(|it| drop(it.users.insert(user.into(), password.into())));
    }

    /// Makes a repository readable by these users alone. It needs an [`Auth`] other than `Open`.
    pub fn make_private(&self, repository: &str, readers: &[&str]) {
        let readers = readers.iter().map(|&reader| reader.into()).collect();
        self.set(|it| drop(it.readers.insert(repository.into(), readers)));
    }

    pub fn expire_tokens(&self) {
        self.state.lock().tokens.clear();
    }

    pub fn expire_signed_urls(&self) {
        self.state.lock().signature += 1;
    }

    /// Spoils the matching requests until the fault is lifted or used up.
    pub fn inject(&self, on: impl Into<On>, fault: Fault) -> Injected {
        let injected = Injected::new(on.into(), fault);
        self.state.lock().faults.push(injected.clone());
        injected
    }

    /// Lifts every fault.
    pub fn heal(&self) {
        self.state.lock().faults.drain(..).for_each(|fault| fault.lift());
    }

    /// Closes all connections and refuses new ones.
    pub fn stop(&self) {
        self.listeners.values().for_each(Listener::stop);
    }

    pub fn stop_service(&self, service: Service) {
        self.listeners[&service].stop();
    }

    /// Listens again on the same ports.
    pub fn restart(&self) {
        self.listeners.values().for_each(Listener::listen);
    }

    /// The matching requests, oldest first.
    pub fn requests(&self, on: impl Into<On>) -> Vec<Seen> {
        let on = on.into();
        self.state.lock().log.iter().filter(|seen| on.matches(seen)).cloned().collect()
    }

    pub fn count(&self, on: impl Into<On>) -> usize {
        self.requests(on).len()
    }

    /// How many bytes of `blob` have been sent, over all requests.
    pub fn sent(&self, blob: &Content) -> usize {
        self.state.lock().sent.get(&blob.digest).copied().unwrap_or(0)
    }

    /// How many bytes of all blobs have been sent.
    pub fn blob_bytes_sent(&self) -> usize {
        self.state.lock().sent.values().sum()
    }

    /// How many connections have been accepted.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// Empties the request log and zeroes the counters.
    pub fn reset_counts(&self) {
        let mut state = self.state.lock();
        state.log.clear();
        state.sent.clear();
        state.connections = 0;
    }
}
