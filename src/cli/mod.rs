//! Arguments in, text out. Data goes to stdout; progress and logs go to stderr.

mod api;
mod logs;
mod resolve;
mod serve;
mod verify;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::{self, Config, ConfigSource};

/// An OCI registry pull-through proxy.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve(serve::Serve),
    /// Validate a configuration file, with the files that it names
    Check {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Print the name that each image is mapped to
    Resolve(resolve::Resolve),
    /// Rehash every held file, and fetch damaged ones again
    Verify(verify::Verify),
    /// Print the configuration file's JSON Schema
    Schema,
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration, in YAML or JSON
    #[arg(long = "config", value_name = "FILE")]
    path: Option<PathBuf>,
}

impl ConfigFile {
    fn source(&self) -> ConfigSource {
        ConfigSource { path: self.path.clone(), ..ConfigSource::default() }
    }

    fn load(&self) -> anyhow::Result<Config> {
        Ok(self.source().load()?)
    }
}

pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(code) => code,
        // As with `| head`.
        Err(error)
            if error.downcast_ref().is_some_and(|it: &std::io::Error| it.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(serve) => block_on(serve.run())?,
            Self::Check { config } => {
                ConfigFile { path: Some(config.clone()) }.load()?;
                print(format_args!("{} is valid", config.display()))?;
            }
            Self::Resolve(resolve) => resolve.run()?,
            Self::Verify(verify) => return block_on(verify.run()),
            Self::Schema => print(serde_json::to_string_pretty(&config::schema())?)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(64).build()?;
    let result = runtime.block_on(work);
    // Unfinished downloads are not worth waiting for.
    runtime.shutdown_background();
    result
}

/// Unlike `println!`, it does not panic when stdout is closed.
fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{line}")
}
