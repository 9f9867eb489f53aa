//! Runs the real binary in a directory of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::tier::default_environment;
use super::{Authority, Client, Content, PATIENCE, Tier, is_every_proxy_a_replica, last_lines};

const BINARY: &str = env!("CARGO_BIN_EXE_layerhaul");
const CONFIG: &str = "config.yaml";
const LOG: &str = "stderr.log";

/// The binary, with nothing inherited that could change what it does or where it connects.
pub fn layerhaul() -> Command {
    isolated(BINARY)
}

pub(super) fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
    command.envs(default_environment());
    command
}

/// The exit status, unless the process outlasts our patience.
pub fn wait_patiently(child: &mut Child) -> Option<ExitStatus> {
    let deadline = Instant::now() + PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
    child.try_wait().unwrap()
}

/// A server that has been configured but is not running.
pub struct Launch {
    dir: TempDir,
    prefix: Vec<String>,
    args: Vec<String>,
    env: Vec<(String, String)>,
    ca: Option<String>,
    tier: Option<Arc<Tier>>,
}

impl Launch {
    pub fn new(config: &str) -> Self {
        Self::on(is_every_proxy_a_replica().then(|| Tier::new().into()), config)
    }

    pub fn replica(tier: &Arc<Tier>, config: &str) -> Self {
        Self::on(Some(Arc::clone(tier)), config)
    }

    fn on(tier: Option<Arc<Tier>>, config: &str) -> Self {
        let dir = TempDir::with_prefix("layerhaul-").unwrap();
        let env = tier.iter().flat_map(|tier| tier.environment()).collect();
        let launch = Self { dir, prefix: Vec::new(), args: Vec::new(), env, ca: None, tier };
        launch.write_config(config);
        launch
    }

    /// A server on TLS, with a certificate from `authority` in `tls.crt` and `tls.key`.
    pub fn with_tls(config: &str, authority: &Authority) -> Self {
        let identity = authority.issue("layerhaul");
        let launch = Self::new(&format!("{config}\ntls: {{certFile: tls.crt, keyFile: tls.key}}\n"));
        launch.file("tls.crt", identity.cert).file("tls.key", identity.key).trusting(&authority.pem())
    }

    /// Adds a file beside the configuration.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    /// Runs it through a command that ends by executing its arguments, such as `taskset -c 0`.
    pub fn prefix(self, words: &[&str]) -> Self {
        Self { prefix: words.iter().map(|&word| word.into()).collect(), ..self }
    }

    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Makes [`Proxy::client`] trust this authority, given in PEM.
    pub fn trusting(self, ca: &str) -> Self {
        Self { ca: Some(ca.into()), ..self }
    }

    pub fn start(self) -> Proxy {
        let (child, url) = self.spawn();
        Proxy { child, client: self.client_for(&url), url, launch: self }
    }

    /// The `serve` command, for a start that is expected to fail.
    pub fn command(&self) -> Command {
        let mut words = self.prefix.iter().map(String::as_str).chain([BINARY]);
        let mut command = isolated(words.next().unwrap());
        command.args(words).args(["serve", "--listen", "127.0.0.1:0"]).args(&self.args);
        command.arg("--config").arg(self.config_file()).arg("--data-dir").arg(self.data_dir());
        command.env("HOME", self.dir.path()).envs(self.env.iter().cloned());
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn config_file(&self) -> PathBuf {
        self.path(CONFIG)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// Where the server keeps `content`.
    pub fn file_of(&self, content: &Content) -> PathBuf {
        let (algorithm, hex) = content.digest.split_once(':').unwrap();
        self.data_dir().join("blobs").join(algorithm).join(&hex[..2]).join(hex)
    }

    /// The finished and partial files, with their lengths.
    pub fn stored_files(&self) -> Vec<(PathBuf, u64)> {
        ["blobs", "partial"].iter().flat_map(|name| files_under(&self.data_dir().join(name))).collect()
    }

    /// Replaces a file beside the configuration in one step.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let (draft, path) = (self.path("draft"), self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn write_config(&self, config: &str) {
        self.write(CONFIG, self.tier.as_ref().map_or_else(|| config.into(), |tier| tier.added_to(config)));
    }

    /// What the current or last process wrote to stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path(LOG)).unwrap_or_default()).into()
    }

    fn spawn(&self) -> (Child, String) {
        let log = File::create(self.path(LOG)).unwrap();
        let mut child = self.command().stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        // Reads to the end, so that the server never writes to a closed pipe.
        thread::spawn(move || stdout.lines().map_while(Result::ok).for_each(|line| drop(sender.send(line))));
        let first = lines.recv_timeout(PATIENCE).unwrap_or_default();
        let Some(url) = first.strip_prefix("layerhaul is listening on ") else {
            child.kill().unwrap();
            panic!("layerhaul did not start ({:?}): {first}\n{}", child.wait(), self.log());
        };
        (child, url.into())
    }

    fn client_for(&self, url: &str) -> Client {
        self.ca.as_ref().map_or_else(|| Client::new(url), |ca| Client::trusting(url, ca))
    }
}

/// Files may vanish while the server runs; those are left out.
fn files_under(dir: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let files = entries.flat_map(|entry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => files_under(&entry.path()),
        Ok(metadata) => vec![(entry.path(), metadata.len())],
        Err(_) => Vec::new(),
    });
    files.collect()
}

/// A running `layerhaul serve`. Dropping it kills the process, and shows its log if the test failed.
pub struct Proxy {
    pub url: String,
    pub client: Client,
    child: Child,
    launch: Launch,
}

impl Proxy {
    pub fn start(config: &str) -> Self {
        Launch::new(config).start()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the process to exit.
    pub fn wait(&mut self) -> ExitStatus {
        wait_patiently(&mut self.child).expect("layerhaul exits")
    }

    /// Shuts it down gracefully.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "layerhaul ended with {status}");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.wait();
    }

    /// Starts it again on the same directory and a new port, after stopping it if it still runs.
    pub fn restart(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.stop();
        }
        (self.child, self.url) = self.launch.spawn();
        self.client = self.launch.client_for(&self.url);
    }

    /// The sum of the series that match `name` or `name{label="value",…}`. Labels may be left out.
    pub async fn metric(&self, selector: &str) -> f64 {
        let (name, labels) = split_series(selector);
        let page = self.client.get("/metrics").await;
        assert!(page.is_whole(), "{page:?}");
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (its_name, its_labels) = split_series(series);
            let matches = its_name == name && labels.iter().all(|label| its_labels.contains(label));
            matches.then(|| value.parse::<f64>().unwrap())
        };
        page.text().lines().filter_map(value).sum()
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// Resident memory that no file backs, in bytes.
    pub fn heap(&self) -> usize {
        heap_of(self.pid())
    }
}

/// A process's resident memory that no file backs, in bytes.
pub fn heap_of(pid: u32) -> usize {
    heap_if_running(pid).expect("the process runs")
}

pub fn heap_if_running(pid: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(field.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024)
}

fn split_series(series: &str) -> (&str, Vec<&str>) {
    match series.split_once('{') {
        Some((name, labels)) => (name, labels.trim_end_matches('}').split(',').collect()),
        None => (series, Vec::new()),
    }
}

impl std::ops::Deref for Proxy {
    type Target = Launch;

    fn deref(&self) -> &Launch {
        &self.launch
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("layerhaul's log ends:\n{}", last_lines(&self.log()));
        }
    }
}
