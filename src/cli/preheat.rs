//! `layerhaul preheat` and `layerhaul pin`.

use std::collections::HashMap;
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::Args;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::json;

use super::api::{Api, Place};
use super::choice::Choice;
use super::{print, read_password};
use crate::config::Size;
use crate::oci::Registry;
use crate::preheat::{Artifact, Execution, Status};

const BAR_LIMIT: usize = 12;

#[derive(Args)]
#[group(skip)]
pub struct Preheat {
    #[command(flatten)]
    choice: Choice,
    /// Bytes a second at most, such as 10MiB
    #[arg(long, value_name = "SIZE")]
    bandwidth: Option<Size>,
    /// Sign in to the images' registry, with the password on stdin
    #[arg(long)]
    username: Option<String>,
    /// The registry that the login is for, if the images are from several
    #[arg(long, requires = "username")]
    registry: Option<Registry>,
    /// Print the execution's record as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

impl Preheat {
    pub async fn run(self, pin: bool) -> anyhow::Result<ExitCode> {
        let password =
            self.username.as_ref().map(|_| read_password(self.choice.takes_stdin())).transpose()?;
        let mut order = json!(self.choice.read()?);
        (order["pin"], order["bandwidth"]) = (pin.into(), json!(self.bandwidth));
        if let Some((username, password)) = self.username.zip(password) {
            let (password, registry) = (password.expose(), self.registry.map(|it| it.to_string()));
            order["credentials"] = json!({"username": username, "password": password, "registry": registry});
        }
        let verb = if pin { "pinned" } else { "warmed" };
        self.place.with(async |api| execute(api, &order, verb, self.json).await).await
    }
}

/// Submits an execution and follows it. Interrupting the command stops it.
pub async fn execute(
    api: &Api,
    order: &serde_json::Value,
    verb: &str,
    json: bool,
) -> anyhow::Result<ExitCode> {
    let mut record: Execution = api.call(Method::POST, "/preheat/executions", Some(order)).await?;
    let (path, mut display) = (format!("/preheat/executions/{}", record.id), Display::new(verb, json)?);
    let mut interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    while !record.status.is_final() {
        display.show(&record)?;
        // A long record is costly to send.
        let poll = format!("{path}?wait={}", 0.2 + record.artifacts.len() as f64 / 5000.0);
        record = tokio::select! {
            record = api.call(Method::GET, &poll, None) => record?,
            _ = interrupts.recv() => api.call(Method::PUT, &path, None).await?,
        };
    }
    display.show(&record)?;
    drop(display);
    if json {
        print(json!(record))?;
    }
    let (finished, all) =
        (record.artifacts.iter().filter(|it| it.status == Status::Finished).count(), record.artifacts.len());
    eprintln!("{finished} of {all} {verb} in {} (execution {}: {})", api.place, record.id, record.status);
    if let Some(error) = record.error.filter(|_| record.artifacts.iter().all(|it| it.error.is_none())) {
        eprintln!("error: {error}");
    }
    Ok(if record.status == Status::Finished { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A line for each artifact that ends, and on a terminal a bar for each that runs.
struct Display<'a> {
    verb: &'a str,
    is_quiet: bool,
    screen: MultiProgress,
    style: ProgressStyle,
    bars: HashMap<usize, ProgressBar>,
    shown: HashMap<usize, Status>,
}

impl<'a> Display<'a> {
    fn new(verb: &'a str, is_quiet: bool) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{bar:24} {bytes:>10} of {total_bytes:10} {wide_msg}")?;
        Ok(Self {
            verb,
            is_quiet,
            screen: MultiProgress::new(),
            style,
            bars: HashMap::new(),
            shown: HashMap::new(),
        })
    }

    fn show(&mut self, record: &Execution) -> anyhow::Result<()> {
        for (place, artifact) in record.artifacts.iter().enumerate() {
            let is_news = self.shown.insert(place, artifact.status) != Some(artifact.status);
            if artifact.status.is_final() && is_news {
                self.bars.remove(&place);
                self.screen.suspend(|| self.report(artifact))?;
            } else if artifact.status == Status::Running && self.screen.is_hidden() && is_news {
                eprintln!("fetching {}", artifact.name);
            } else if artifact.status == Status::Running
                && (self.bars.len() < BAR_LIMIT || self.bars.contains_key(&place))
            {
                let new = || {
                    self.screen.add(
                        ProgressBar::no_length()
                            .with_style(self.style.clone())
                            .with_message(artifact.name.clone()),
                    )
                };
                let bar = self.bars.entry(place).or_insert_with(new);
                bar.set_length(artifact.bytes_total.max(1));
                bar.set_position(artifact.bytes_done);
            }
        }
        Ok(())
    }

    fn report(&self, artifact: &Artifact) -> std::io::Result<()> {
        let name = artifact.name.escape_debug();
        match (artifact.status, &artifact.error) {
            (_, Some(error)) => eprintln!("failed {name}: {error}"),
            (Status::Finished, _) if !self.is_quiet => {
                let digest = artifact.digest.iter().map(ToString::to_string);
                let facts: Vec<_> = digest
                    .chain(artifact.platforms.clone())
                    .chain([ByteSize(artifact.bytes_total).to_string()])
                    .collect();
                print(format_args!("{} {name} ({})", self.verb, facts.join(", ")))?;
            }
            _ => {}
        }
        artifact.note.iter().for_each(|note| eprintln!("note: {name}: {note}"));
        Ok(())
    }
}
