//! PostgreSQL and MinIO, which a test may stop or freeze.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::{Daemon, Shell, free_address};

pub const BUCKET: &str = "bucket";
pub const ACCESS_KEY: &str = "test";
pub const SECRET_KEY: &str = "stores-s3cret";
const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
const AS_POSTGRES: &str = "setpriv --reuid postgres --regid postgres --clear-groups";

pub struct Service {
    pub address: SocketAddr,
    daemon: Mutex<Option<Daemon>>,
    line: String,
    /// A command that succeeds once it is ready.
    check: String,
    /// Ends it without waiting for its clients.
    stop_signal: Signal,
    shell: Shell,
}

impl Service {
    /// Each line of its log begins with the database and the application.
    pub async fn postgres() -> Self {
        let (shell, address) = (Shell::new(), free_address());
        let (host, port) = (address.ip(), address.port());
        shell.run("chown postgres .").await;
        shell.run(&format!("{AS_POSTGRES} {POSTGRES}/initdb --no-sync -A trust -E UTF8 -D data")).await;
        let settings =
            "-c fsync=off -c max_connections=400 -c unix_socket_directories= -c log_line_prefix=%d/%a/";
        let line = format!("{AS_POSTGRES} {POSTGRES}/postgres -D data -h {host} -p {port} {settings}");
        let check = format!("{POSTGRES}/pg_isready -h {host} -p {port} -U postgres");
        Self { address, daemon: None.into(), line, check, stop_signal: Signal::INT, shell }.started().await
    }

    /// It has one bucket.
    pub async fn minio(address: SocketAddr) -> Self {
        let mut shell = Shell::new();
        for name in ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"] {
            shell.export(name, "off");
        }
        shell.export("MINIO_ROOT_USER", ACCESS_KEY);
        shell.export("MINIO_ROOT_PASSWORD", SECRET_KEY);
        fs::create_dir_all(shell.home().join("data").join(BUCKET)).unwrap();
        let line = format!("minio server --address {address} data");
        let check = format!("curl --fail http://{address}/minio/health/cluster");
        Self { address, daemon: None.into(), line, check, stop_signal: Signal::KILL, shell }.started().await
    }

    async fn started(self) -> Self {
        self.start().await;
        self
    }

    /// On the same port and with the same data as before.
    pub async fn start(&self) {
        let passes = || self.shell.command(&self.check).output().unwrap().status.success();
        let is_ready = || TcpStream::connect(self.address).is_ok() && passes();
        let daemon = Daemon::start(&self.shell, &self.line, is_ready).await;
        *self.daemon.lock() = Some(daemon);
    }

    pub fn stop(&self) {
        self.thaw();
        if let Some(daemon) = self.daemon.lock().take() {
            signal(daemon.pid(), self.stop_signal);
        }
    }

    /// Its connections stay open and new ones are queued, but none is answered.
    pub fn freeze(&self) {
        self.signal_family(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal_family(Signal::CONT);
    }

    /// For one that is never dropped: it is ended and removed when this process has gone, however it goes.
    pub fn end_with_this_process(&self) {
        let pid = self.daemon.lock().as_ref().unwrap().pid();
        let signal = self.stop_signal.as_raw();
        let script = format!("read _; kill -{signal} {pid}; tail --pid {pid} -f /dev/null; rm -rf \"$0\"");
        let mut janitor = Command::new("sh");
        janitor.args(["-c", &script]).arg(self.home());
        // Its input stays open for as long as we live.
        std::mem::forget(janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn());
    }

    pub fn home(&self) -> &Path {
        self.shell.home()
    }

    pub fn log(&self) -> String {
        self.daemon.lock().as_ref().map(Daemon::log).unwrap_or_default()
    }

    /// The rows, one a line, or the error.
    pub fn sql(&self, database: &str, statement: &str) -> Result<String, String> {
        let mut psql = self.shell.command(&format!("{POSTGRES}/psql -qtA {}", self.url_of(database)));
        let output = psql.args(["-c", statement]).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres@{}/{database}", self.address)
    }

    /// The parent first, so that it starts no further child.
    fn signal_family(&self, which: Signal) {
        let Some(parent) = self.daemon.lock().as_ref().map(Daemon::pid) else { return };
        signal(parent, which);
        let is_child = |pid: &u32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status"));
            status.is_ok_and(|status| status.contains(&format!("\nPPid:\t{parent}\n")))
        };
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(is_child).for_each(|child| signal(child, which));
    }
}

/// A child may have ended just now.
fn signal(pid: u32, which: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), which).ok();
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}
