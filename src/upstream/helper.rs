//! `docker-credential-*` programs.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::{Result, UpstreamError};
use crate::config::{Credentials, Secret};
use crate::task::{Flight, joined};

/// How long requests wait for a run. One that takes longer still serves the requests after them.
const PATIENCE: Duration = Duration::from_secs(4);
const RUN_LIMIT: Duration = Duration::from_secs(30);
const REFRESH_AFTER: Duration = Duration::from_mins(5);
/// Keeps failures and refusals from running the program for each request.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const OUTPUT_LIMIT: u64 = 1 << 20;

type Answer = Result<Option<Credentials>>;

/// One helper's answers about one server.
#[derive(Default)]
pub struct Helper(Mutex<State>);

#[derive(Default)]
struct State {
    run: Option<(Instant, Flight<Answer>)>,
    /// The last good answer, until it is rejected.
    known: Option<Option<Credentials>>,
}

impl Helper {
    pub async fn credentials(&self, name: &str, server: &str, rejected: Option<&Credentials>) -> Answer {
        let (started, run) = {
            let mut state = self.0.lock();
            let finished = state.run.as_ref().and_then(|(at, run)| Some((*at, run.clone().now_or_never()?)));
            if let Some((_, Ok(answer))) = &finished {
                state.known = Some(answer.clone());
            }
            state.known.take_if(|known| rejected.is_some() && known.as_ref() == rejected);
            let pause = if state.known.is_some() { REFRESH_AFTER } else { SHORTEST_PAUSE };
            state.run.take_if(|_| finished.is_some_and(|(started, _)| started.elapsed() > pause));
            let run = state.run.get_or_insert_with(|| {
                (Instant::now(), joined(tokio::spawn(ask(name.into(), server.into()))).boxed().shared())
            });
            let run = run.clone();
            if let Some(known) = &state.known {
                return Ok(known.clone());
            }
            run
        };
        timeout_at(started + PATIENCE, run).await.unwrap_or_else(|_| Err(failed(name, "it does not answer")))
    }
}

async fn ask(name: Arc<str>, server: Arc<str>) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Output {
        username: Secret,
        secret: Secret,
    }
    let run =
        timeout(RUN_LIMIT, run(&name, &server)).await.map_err(|_| failed(&name, "it does not answer"))?;
    let (status, output) = run.map_err(|error| failed(&name, error))?;
    // The output can hold a secret, so no error quotes it.
    match serde_json::from_str(&output) {
        _ if output.starts_with("credentials not found") => Ok(None),
        _ if !status.success() => Err(failed(&name, status)),
        Ok(Output { username, secret }) if username.matches("<token>") => {
            Ok(Some(Credentials::IdentityToken(secret)))
        }
        Ok(Output { username, secret }) => Ok(Some(Credentials::Password { username, password: secret })),
        Err(_) => Err(failed(&name, "it printed no credentials")),
    }
}

async fn run(name: &str, server: &str) -> std::io::Result<(std::process::ExitStatus, String)> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{name}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A helper need not read its input.
        stdin.write_all(server.as_bytes()).await.ok();
    }
    let mut output = String::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(OUTPUT_LIMIT).read_to_string(&mut output).await?;
    }
    Ok((child.wait().await?, output))
}

fn failed(name: &str, cause: impl std::fmt::Display) -> UpstreamError {
    UpstreamError::invalid(format!("docker-credential-{name} failed: {cause}"))
}
