//! The alert rules and Grafana's dashboard, before a real Prometheus.

use std::net::TcpStream;

use layerhaul::metrics::METRICS;
use prometheus::core::Collector;
use regex::Regex;

use super::*;
use crate::support::programs::{Daemon, free_address};
use crate::support::{Client, Fault, Kind, Proxy, eventually};

const ALERTS: &str = include_str!("../../../deploy/chart/monitoring/alerts.yaml");
pub const DASHBOARD: &str = include_str!("../../../deploy/chart/monitoring/dashboard.json");

pub fn alerts() -> Value {
    serde_saphyr::from_str(ALERTS).unwrap()
}

/// With Grafana's variables filled in.
fn panel_queries() -> Vec<String> {
    let variables =
        [("$job", "layerhaul"), ("$instance", ".+"), ("$__rate_interval", "1m"), ("$__range", "1h")];
    let filled = variables.iter().fold(DASHBOARD.to_owned(), |text, (name, value)| text.replace(name, value));
    let dashboard: Value = filled.parse().unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().into()).collect()
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn each_alert_fires_on_its_fault_and_none_without() {
    let (shell, cases) = (project_shell(), include_str!("alerts.test.yaml"));

    shell.run("promtool test rules project/tests/clients/deploy/alerts.test.yaml").await;

    for rule in alerts()["groups"][0]["rules"].as_array().unwrap() {
        assert!(cases.contains(&format!("alertname={}", rule["alert"])), "{} has no case", rule["alert"]);
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn every_metric_that_is_named_exists_and_every_panel_has_data() {
    let (upstream, _, config) = upstream_with_an_image();
    upstream.inject(Kind::Manifest, Fault::SetHeader("ratelimit-remaining", "76;w=21600".into()));
    let proxy = Proxy::start(&config.to_string());
    proxy.client.pull(APP, "v1").await.unwrap();
    let (shell, address) = (Shell::new(), free_address());
    let job = json!({"job_name": "layerhaul", "scrape_interval": "250ms", "static_configs": [{"targets": [proxy.address()]}]});
    shell.write("prometheus.yml", json!({"scrape_configs": [job]}).to_string());
    let line = format!(
        "prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}"
    );
    let _prometheus = Daemon::start(&shell, &line, || TcpStream::connect(address).is_ok()).await;
    let client = Client::new(&format!("http://{address}"));
    let has_data = async |query: &str| {
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let answer = client.get(&format!("/api/v1/query?query={query}")).await;
        answer.status == 200 && !answer.json()["data"]["result"][0].is_null()
    };
    eventually("there are two samples", async || has_data("rate(layerhaul_served_bytes_total[1m])").await)
        .await;

    let queries = panel_queries();
    let named = format!("{ALERTS}{}", queries.join("\n"));
    let selector = Regex::new(r"\b(layerhaul|process)_\w+(\{[^}]*\})?").unwrap();
    let selectors: Vec<_> = selector.find_iter(&named).map(|it| it.as_str()).collect();
    assert!(selectors.len() > queries.len());
    // Only a replica has series of this one, so its definition has to do.
    let selectors = selectors.into_iter().filter(|&it| it != METRICS.shared_up.desc()[0].fq_name);
    for query in selectors.chain(queries.iter().map(String::as_str)) {
        assert!(has_data(query).await, "no data for {query}");
    }
}
