//! Arguments in, text out. Data goes to stdout; progress and logs go to stderr.

mod api;
mod choice;
mod doctor;
mod examples;
mod export;
mod images;
mod import;
mod logs;
mod meter;
mod migrate;
mod policies;
mod preheat;
mod push;
mod resolve;
mod rewrite;
mod rewrite_files;
mod rewrite_lookups;
mod serve;
mod setup;
mod verify;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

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
    /// Rewrite the images in Kubernetes YAML or JSON
    Rewrite(rewrite::Rewrite),
    /// List the images in Kubernetes YAML or JSON
    Images(rewrite::Images),
    /// Warm images, and wait until they are held
    Preheat {
        /// Keep them until they are unpinned
        #[arg(long)]
        pin: bool,
        #[command(flatten)]
        preheat: preheat::Preheat,
    },
    /// List the images that are held
    Ls(images::List),
    /// Warm images, and keep them until they are unpinned
    Pin(preheat::Preheat),
    /// Release pins; the content stays until it is evicted
    Unpin(images::Release),
    /// Release pins, and free what no other pin or image needs
    Rm(images::Release),
    /// Write images to a bundle, to carry across an air gap
    Export(export::Export),
    /// Take in bundles and other archives, and keep their images until they are removed
    Import(import::Import),
    /// Copy held images or a bundle into another registry
    Push(push::Push),
    /// Move a single node's data into the bucket and database of replicas
    Migrate(migrate::Migrate),
    /// List and run preheat policies
    #[command(subcommand)]
    Policy(policies::PolicyCommand),
    /// List the instances that policies can warm
    #[command(subcommand)]
    Instance(policies::InstanceCommand),
    /// Rehash every held file, and fetch damaged ones again
    Verify(verify::Verify),
    /// Print or write what a client needs in order to use the proxy
    #[command(subcommand)]
    Setup(setup::Setup),
    /// Check this node's containerd, the proxy and its upstreams, and say how to fix what fails
    Doctor(doctor::Doctor),
    /// Print the configuration file's JSON Schema
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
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
    let arguments = examples::add_to(Cli::command()).get_matches();
    match Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit()).command.run() {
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
            Self::Rewrite(rewrite) => rewrite.run()?,
            Self::Images(images) => images.run()?,
            Self::Preheat { pin, preheat } => return block_on(preheat.run(pin)),
            Self::Ls(list) => return block_on(list.run()),
            Self::Pin(preheat) => return block_on(preheat.run(true)),
            Self::Unpin(release) => return block_on(release.run(images::Action::Unpin)),
            Self::Rm(release) => return block_on(release.run(images::Action::Remove)),
            Self::Export(export) => block_on(export.run())?,
            Self::Import(import) => block_on(import.run())?,
            Self::Push(push) => block_on(push.run())?,
            Self::Migrate(migrate) => block_on(migrate.run())?,
            Self::Policy(command) => return block_on(command.run()),
            Self::Instance(command) => return block_on(command.run()),
            Self::Verify(verify) => return block_on(verify.run()),
            Self::Setup(setup) => block_on(setup.run())?,
            Self::Doctor(doctor) => return block_on(doctor.run()),
            Self::Schema => print(serde_json::to_string_pretty(&config::schema())?)?,
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "layerhaul", &mut script);
                std::io::stdout().write_all(&script)?;
            }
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

/// Lets `work` clean up after itself, which the signal's default action would not.
async fn unless_interrupted<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminations, mut interrupts) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        result = work => result,
        _ = terminations.recv() => anyhow::bail!("stopped"),
        _ = interrupts.recv() => anyhow::bail!("interrupted"),
    }
}

fn read_password(is_stdin_taken: bool) -> anyhow::Result<config::Secret> {
    if is_stdin_taken {
        let conflict = "stdin cannot hold both the list and the password; put the list in a file\n";
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, conflict).exit();
    }
    Ok(config::read_text(std::io::stdin())?.trim_end_matches(['\r', '\n']).into())
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Unlike `println!`, it does not panic when stdout is closed.
fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{line}")
}

fn print_table<const N: usize>(
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> std::io::Result<()> {
    let rows: Vec<_> = std::iter::once(heads.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    print(rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_well_formed() {
        super::Cli::command().debug_assert();
    }
}
