//! The management API, and the commands that use it.

use std::process::Command;

use http::Method;
use serde_json::Value;

use super::{Answer, Client, Proxy, layerhaul};

pub const EXECUTIONS: &str = "/preheat/executions";

impl Proxy {
    /// The one that it generated.
    pub fn admin_token(&self) -> String {
        std::fs::read_to_string(self.data_dir().join("admin.token")).unwrap().trim().into()
    }

    pub fn admin(&self) -> Client {
        self.client.authorized(&format!("Bearer {}", self.admin_token()))
    }

    /// A command that talks to this proxy. Its arguments are separated by spaces.
    pub fn cli(&self, arguments: &str) -> Command {
        let mut command = layerhaul();
        command.args(arguments.split_whitespace()).env("HOME", self.path("home"));
        command.env("LAYERHAUL_SERVER", &self.url).env("LAYERHAUL_TOKEN", self.admin_token());
        command
    }
}

impl Client {
    pub async fn post(&self, path: &str, body: &Value) -> Answer {
        Answer::read(self.request(Method::POST, path).json(body).send().await.unwrap()).await
    }

    /// Returns the execution's id.
    pub async fn submit(&self, order: &Value) -> i64 {
        let answer = self.post(EXECUTIONS, order).await;
        assert_eq!(answer.status, 202, "{answer:?}");
        answer.json()["id"].as_i64().unwrap()
    }

    /// An execution's record, once it has ended.
    pub async fn ended(&self, id: i64) -> Value {
        let record = self.get(&format!("{EXECUTIONS}/{id}?wait=30")).await.json();
        assert!(record["finish_time"].is_string(), "it has not ended: {record:#}");
        record
    }

    /// The record of an execution that must finish.
    pub async fn preheat(&self, order: &Value) -> Value {
        let record = self.ended(self.submit(order).await).await;
        assert_eq!(record["status"], "Finished", "{}", record["error"]);
        record
    }
}
