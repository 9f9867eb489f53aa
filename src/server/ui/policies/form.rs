//! A policy as a form's fields, and those fields as the changes that the API takes.

use serde_json::{Map, Value, json};

use crate::config::PolicySpec;
use crate::server::ui::fields::{Fields, object, text};

pub struct FilterField {
    /// The filter's type, and the field's name.
    pub name: &'static str,
    pub label: &'static str,
    pub hint: &'static str,
}

const fn filter(name: &'static str, label: &'static str, hint: &'static str) -> FilterField {
    FilterField { name, label, hint }
}

pub const FILTERS: [FilterField; 7] = [
    filter(
        "repository",
        "Repository",
        "A glob such as docker.io/library/{redis,nginx}, or one below the project.",
    ),
    filter("tag", "Tag", "A glob such as v1.*"),
    filter("semver", "Version", "A range such as >=1.2 <2"),
    filter("newest", "Newest", "How many tags to take from each repository."),
    filter("label", "Labels", "name or name=value, with commas between."),
    filter(
        "vulnerability",
        "Worst vulnerability",
        "none, negligible, low, medium, high or critical, in Harbor's scan.",
    ),
    filter("signature", "Signed by", "Public keys in PEM. A cosign signature by one of them is needed."),
];

pub fn fields(policy: &PolicySpec) -> Fields {
    let (policy, mut fields) = (json!(policy), Fields::default());
    let items = |list: &Value| list.as_array().into_iter().flatten().map(text).collect::<Vec<_>>();
    fields.copy(&policy, &["name", "description", "project", "target", "enabled", "pin"]);
    fields.add("platforms", items(&policy["platforms"]).join(", "));
    items(&policy["runtime_classes"]).iter().for_each(|class| fields.add("runtime_classes", class));

    let setting = &policy["trigger"]["trigger_setting"];
    fields.add("trigger", text(&policy["trigger"]["type"]));
    fields.copy(setting, &["cron", "interval"]);
    items(&setting["events"]).iter().for_each(|event| fields.add("events", event));

    for filter in policy["filters"].as_array().into_iter().flatten() {
        let (kind, value) = (text(&filter["type"]), &filter["value"]);
        let value = match kind.as_str() {
            // A blank field would be no filter at all.
            "repository" | "tag" if value == "" => "**".into(),
            "signature" if value.is_array() => items(value).join("\n"),
            _ if value.is_array() => items(value).join(", "),
            _ => text(value),
        };
        fields.add(&kind, value);
    }
    fields
}

pub fn changes(fields: &Fields) -> Map<String, Value> {
    let filters = FILTERS.iter().flat_map(|FilterField { name, .. }| {
        fields.all(name).into_iter().map(move |value| json!({"type": name, "value": value.replace('\r', "")}))
    });
    let setting = match fields.get("trigger") {
        "cron" => json!({"cron": fields.get("cron")}),
        "event" => json!({"events": fields.all("events"), "interval": fields.get("interval")}),
        _ => json!({}),
    };
    object(json!({
        "name": fields.get("name"),
        "description": fields.get("description"),
        "project": fields.get("project"),
        "target": fields.get("target").parse::<i64>().ok(),
        "enabled": fields.is_on("enabled"),
        "pin": fields.is_on("pin"),
        "platforms": fields.words("platforms"),
        "runtime_classes": fields.all("runtime_classes"),
        "trigger": {"type": fields.optional("trigger").unwrap_or("manual"), "trigger_setting": setting},
        "filters": filters.collect::<Vec<_>>(),
    }))
}
