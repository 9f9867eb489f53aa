//! `layerhaul setup` for the clients that run on nodes.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use reqwest::Method;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::api::Place;
use crate::cli::print;
use crate::config::{BaseUrl, read_text};
use crate::oci::Registry;
use crate::setup::{Authorities, Client, Configuration, Facts, Installation, Location, Mirror, Touched};

const CLAIM_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Containerd {
    #[command(flatten)]
    pub node: Node,
    /// The file that sets config_path [default: /etc/containerd/config.toml, or none with --path]
    #[arg(long, value_name = "FILE")]
    pub containerd_config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Node {
    /// How this node reaches the proxy. With --registry, and always for containerd and k3s, no server is
    /// then asked [default: what the server says]
    #[arg(long, value_name = "URL")]
    mirror: Option<BaseUrl>,
    /// Mirror only these registries
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    registry: Vec<Registry>,
    /// The authority behind the proxy's certificate, to be copied to the node
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Fail a pull rather than go to the origin
    #[arg(long)]
    no_fallback: bool,
    /// Change the node's files, and keep what else is in them
    #[arg(long)]
    write: bool,
    /// Then wait for SIGTERM or SIGINT, and undo the change
    #[arg(long, requires = "write")]
    hold: bool,
    /// Take back what --write changed
    #[arg(long, conflicts_with = "write")]
    undo: bool,
    /// The client's file, or containerd's directory of hosts [default: the usual one under /etc]
    #[arg(id = "PATH", long = "path")]
    path: Option<PathBuf>,
    /// Print the files and the notes as JSON
    #[arg(long, conflicts_with_all = ["write", "undo"])]
    json: bool,
    #[command(flatten)]
    place: Place,
}

impl Node {
    pub async fn run(self, client: Client, containerd_config: Option<PathBuf>) -> anyhow::Result<()> {
        let locate = if self.write || self.undo { Location::find } else { Location::given };
        let location = locate(client, self.path.as_deref(), containerd_config.as_deref())?;
        if self.undo {
            let touched =
                if Installation::exists(&location)? { claim(&location)?.undo()? } else { Vec::new() };
            report(&location, &touched, &[]);
            return Ok(());
        }
        let (write, hold, json) = (self.write, self.hold, self.json);
        let mirror = self.mirror(client).await?;
        // What cannot work is refused before any directory is made.
        let configuration = location.configuration(&mirror)?;
        if hold {
            write_and_hold(&location, &mirror).await
        } else if write {
            let (touched, notes) = claim(&location)?.write(&mirror)?;
            report(&location, &touched, &notes);
            Ok(())
        } else if json {
            Ok(print(serde_json::to_string_pretty(&configuration)?)?)
        } else {
            show(&configuration)
        }
    }

    async fn mirror(self, client: Client) -> anyhow::Result<Mirror> {
        let ca = self.ca.as_deref().map(read_authorities).transpose()?;
        let mirror = match self.mirror {
            Some(url) if client.mirrors_any_registry() || !self.registry.is_empty() => Mirror::at(url),
            url => {
                let place = self.place.unless_absent()?.or_server(url.as_ref());
                let facts = place.with(async |api| api.call::<Facts>(Method::GET, "/api/setup", None).await);
                let flags =
                    if client.mirrors_any_registry() { "--mirror" } else { "--mirror and --registry" };
                let facts =
                    facts.await.with_context(|| format!("without {flags}, the server must be asked"))?;
                Mirror { url: url.unwrap_or_else(|| facts.url.clone()), ..facts.into() }
            }
        };
        Ok(Mirror {
            only: self.registry.into_iter().collect(),
            ca,
            has_fallback: !self.no_fallback,
            ..mirror
        })
    }
}

pub fn read_authorities(path: &Path) -> anyhow::Result<Authorities> {
    let read = || read_text(std::fs::File::open(path)?)?.parse().map_err(anyhow::Error::msg);
    read().with_context(|| path.display().to_string())
}

fn claim(location: &Location) -> anyhow::Result<Installation> {
    Installation::claim(location)?.with_context(|| {
        format!("another `layerhaul setup` holds {}; stop it first", location.directory().display())
    })
}

async fn write_and_hold(location: &Location, mirror: &Mirror) -> anyhow::Result<()> {
    // Before the first write, so that no signal can leave the change behind.
    let (mut terminations, mut interrupts) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminations.recv() => {}
            _ = interrupts.recv() => {}
        }
    });
    // In a rollout, the pod that is leaving must undo its change before the new one makes its own.
    let mut installation = Installation::claim(location)?;
    if installation.is_none() {
        say("waiting for another `layerhaul setup` to end");
    }
    let installation = loop {
        if let Some(installation) = installation {
            break installation;
        }
        tokio::select! {
            () = &mut stop => return Ok(()),
            () = tokio::time::sleep(CLAIM_INTERVAL) => installation = Installation::claim(location)?,
        }
    };
    let written = installation.write(mirror);
    if let Ok((touched, notes)) = &written {
        report(location, touched, notes);
        say("holding until SIGTERM");
        stop.await;
    }
    let undone = installation.undo();
    written?;
    report(location, &undone?, &[]);
    Ok(())
}

/// Only the files that name the mirror go to stdout, so that it can be saved as it is.
fn show(Configuration { files, notes }: &Configuration) -> anyhow::Result<()> {
    let name = files.first().and_then(|file| file.path.file_name());
    let (main, others): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.path.file_name() == name);
    for file in &main {
        let heading = format!("# {}", file.path.display());
        if main.len() == 1 {
            say(heading)
        } else {
            print(heading)?
        }
        print(file.text.trim())?;
    }
    others
        .iter()
        .for_each(|file| say(format_args!("\n# and in {}\n{}\n", file.path.display(), file.text.trim())));
    notes.iter().for_each(|note| say(format_args!("note: {note}")));
    Ok(())
}

fn report(location: &Location, touched: &[Touched], notes: &[String]) {
    touched.iter().for_each(say);
    if touched.is_empty() {
        say(format_args!("nothing to change in {}", location.directory().display()));
    }
    notes.iter().for_each(|note| say(format_args!("note: {note}")));
}

/// A closed stderr must not stop an undo, as `eprintln!` would.
fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}
