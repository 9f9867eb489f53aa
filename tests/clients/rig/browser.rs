//! Chromium, driven through chromedriver's WebDriver API.

use std::net::TcpStream;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::programs::{Daemon, Shell, free_address};
use crate::support::{Client, eventually};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 10] = [
    "--headless",
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    // As in an air gap.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    session: Client,
    pid: Pid,
    _driver: Daemon,
    _home: Shell,
}

impl Browser {
    pub async fn start() -> Self {
        let (mut home, address) = (Shell::new(), free_address());
        home.export("TMPDIR", home.home().to_owned());
        let line = format!("chromedriver --port={}", address.port());
        let driver = Daemon::start(&home, &line, || TcpStream::connect(address).is_ok()).await;
        let mut flags = FLAGS.to_vec();
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let base = format!("http://{address}");
        let answer =
            Client::new(&base).post("/session", &json!({"capabilities": {"alwaysMatch": wishes}})).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        let session = &answer.json()["value"];
        let pid = session["capabilities"]["goog:processID"].as_i64().and_then(|it| Pid::from_raw(it as i32));
        let session = Client::new(&format!("{base}/session/{}", session["sessionId"].as_str().unwrap()));
        let browser = Self { session, pid: pid.unwrap(), _driver: driver, _home: home };
        browser.imitate(1280, "light").await;
        browser
    }

    /// `None` if it fails, as it does for an element whose page has been reloaded.
    async fn attempt(&self, path: &str, body: Option<Value>) -> Option<Value> {
        let answer = match body {
            Some(body) => self.session.post(path, &body).await,
            None => self.session.send(Method::GET, path).await,
        };
        (answer.status == 200).then(|| answer.json()["value"].take())
    }

    async fn order(&self, path: &str, body: Value) -> Value {
        let answer = self.session.post(path, &body).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json()["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.order("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    /// Waits for an element, and reads from it or acts on it.
    async fn with(&self, selector: &str, action: &str, body: Option<Value>) -> Value {
        let mut result = None;
        let attempt = async || {
            let found =
                self.attempt("/element", Some(json!({"using": "css selector", "value": selector}))).await?;
            self.attempt(&format!("/element/{}/{action}", found[ELEMENT].as_str()?), body.clone()).await
        };
        eventually(&format!("{selector} takes {action}"), async || {
            result = attempt().await;
            result.is_some()
        })
        .await;
        result.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.order("/url", json!({"url": url})).await;
    }

    pub async fn click(&self, selector: &str) {
        self.with(selector, "click", Some(json!({}))).await;
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        self.with(selector, "value", Some(json!({"text": text}))).await;
    }

    /// Presses keys wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.order("/actions", json!({"actions": [keyboard]})).await;
    }

    pub async fn property(&self, selector: &str, name: &str) -> Value {
        self.with(selector, &format!("property/{name}"), None).await
    }

    /// Waits until `text` can be seen in an element.
    pub async fn sees(&self, selector: &str, text: &str) {
        let is_there = async || self.with(selector, "text", None).await.as_str().unwrap().contains(text);
        eventually(&format!("{selector} shows {text:?}"), is_there).await;
    }

    /// A screen of this width, in `light` or `dark`.
    pub async fn imitate(&self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 760, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    /// The whole page, as a PNG.
    pub async fn photograph(&self, file: &Path) {
        let [width, height] =
            [self.property("html", "scrollWidth").await, self.property("html", "scrollHeight").await];
        let clip = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        let shot = self
            .devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}))
            .await;
        std::fs::write(file, BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// The console's warnings and errors since the last call, such as what a policy blocked.
    pub async fn complaints(&self) -> Value {
        self.order("/se/log", json!({"type": "browser"})).await
    }
}

impl Drop for Browser {
    /// chromedriver would leave it running.
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
    }
}
