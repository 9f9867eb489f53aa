//! `layerhaul policy` and `layerhaul instance`.

use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Api, Place};
use super::preheat::execute;
use super::{print, print_table};
use crate::preheat::Evaluation;

const POLICIES: &str = "/preheat/policies";

#[derive(Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
pub enum InstanceCommand {
    /// List the provider instances
    Ls(Output),
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// List the policies
    Ls(Output),
    /// Run a policy, and wait until it has ended
    Run {
        /// Its name or id
        policy: String,
        /// Only say why each candidate is in or out
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        output: Output,
    },
}

impl InstanceCommand {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Ls(output) = self;
        let columns = ["/id", "/name", "/provider", "/endpoint", "/enabled", "/default", "/status"];
        output
            .list(
                "/preheat/instances",
                ["ID", "NAME", "PROVIDER", "ENDPOINT", "ENABLED", "DEFAULT", "STATUS"],
                columns,
            )
            .await
    }
}

impl PolicyCommand {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Ls(output) => {
                let columns = [
                    "/id",
                    "/name",
                    "/target",
                    "/trigger/type",
                    "/trigger/trigger_setting/cron",
                    "/enabled",
                    "/origin",
                ];
                output
                    .list(POLICIES, ["ID", "NAME", "TARGET", "TRIGGER", "CRON", "ENABLED", "ORIGIN"], columns)
                    .await
            }
            Self::Run { policy, dry_run, output: Output { json, place } } => {
                let run = async |api: &Api| {
                    let id = find(api, &policy).await?;
                    if dry_run {
                        explain(api, &id, json).await
                    } else {
                        execute(api, &json!({"policy_id": id}), "warmed", json).await
                    }
                };
                place.with(run).await
            }
        }
    }
}

impl Output {
    async fn list<const N: usize>(
        self,
        path: &str,
        heads: [&str; N],
        columns: [&str; N],
    ) -> anyhow::Result<ExitCode> {
        let records: Vec<Value> =
            self.place.unless_absent()?.with(async |api| api.call(Method::GET, path, None).await).await?;
        if self.json {
            print(json!(records))?;
        } else {
            print_table(
                heads,
                records.iter().map(|record| columns.map(|column| cell(record.pointer(column)))),
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::Bool(is_so)) => if *is_so { "yes" } else { "no" }.into(),
        Some(value) => value.as_str().map_or_else(|| value.to_string(), String::from),
    }
}

async fn find(api: &Api, wanted: &str) -> anyhow::Result<Value> {
    let policies: Vec<Value> = api.call(Method::GET, POLICIES, None).await?;
    let found =
        ["name", "id"].iter().find_map(|key| policies.iter().find(|policy| cell(policy.get(key)) == wanted));
    Ok(found.with_context(|| format!("{} has no policy {wanted:?}; see `layerhaul policy ls`", api.place))?["id"].clone())
}

async fn explain(api: &Api, id: &Value, json: bool) -> anyhow::Result<ExitCode> {
    let evaluation: Evaluation = api.call(Method::POST, &format!("{POLICIES}/{id}/dry-run"), None).await?;
    if json {
        print(json!(evaluation))?;
    } else {
        let rows = evaluation
            .candidates
            .iter()
            .map(|it| [if it.selected { "in" } else { "out" }.into(), it.name.clone(), it.reason.clone()]);
        print_table(["", "IMAGE", "REASON"], rows)?;
    }
    evaluation.errors.iter().for_each(|error| eprintln!("error: {error}"));
    Ok(if evaluation.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
