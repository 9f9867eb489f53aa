//! `rewrite` beside kustomize's image transformer, and as its input grows.
//!
//! `cargo bench --bench rewrite [-- OBJECTS]` needs `kustomize`.

// A broken fixture should stop the run on the spot.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::programs::Shell;

const OBJECTS: usize = 10_000;
const IMAGES: usize = 50;
const ROUNDS: usize = 5;
const GROWTH: usize = 8;
/// kustomize is stopped after this, and the ratio is then a lower bound.
const PATIENCE: Duration = Duration::from_secs(60);

/// Every other object is a Deployment with two images.
fn object(number: usize) -> String {
    let metadata =
        format!("metadata:\n  name: app-{number}\n  labels:\n    app: app-{number}\n    tier: web");
    if number % 2 == 1 {
        let ports = "  ports:\n    - name: http\n      port: 80\n      targetPort: 8080";
        return format!(
            "apiVersion: v1\nkind: Service\n{metadata}\nspec:\n  selector:\n    app: app-{number}\n{ports}\n"
        );
    }
    format!(
        "apiVersion: apps/v1
kind: Deployment
{metadata}
spec:
  replicas: 2 # one for each zone
  selector:
    matchLabels:
      app: app-{number}
  template:
    metadata:
      labels:
        app: app-{number}
    spec:
      initContainers:
        - name: migrate
          image: up.test/team/app-0:1.0
      containers:
        - name: app
          image: \"up.test/team/app-{}:2.{number}\"
          args: [--port, \"8080\"]
          env:
            - name: MODE
              value: production
          resources:
            requests: {{cpu: 100m, memory: 128Mi}}
",
        number / 2 % IMAGES
    )
}

fn stream(objects: usize) -> String {
    (0..objects).map(object).collect::<Vec<_>>().join("---\n")
}

/// On one line.
fn json_list(objects: usize) -> String {
    let items: Vec<Value> =
        (0..objects).map(|number| serde_saphyr::from_str(&object(number)).unwrap()).collect();
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

/// Seconds, or `None` if it outlasts our patience. Each image must have been renamed.
async fn time(shell: &Shell, command: Command, objects: usize) -> Option<f64> {
    let mut command = tokio::process::Command::from(command);
    command.current_dir(shell.home()).stdout(File::create(shell.home().join("result")).unwrap());
    let start = Instant::now();
    let status = tokio::time::timeout(PATIENCE, command.kill_on_drop(true).status()).await.ok()?;
    let seconds = start.elapsed().as_secs_f64();
    assert!(status.unwrap().success());
    assert_eq!(shell.read("result").matches("hub.test/up.test/team/").count(), objects.div_ceil(2) * 2);
    Some(seconds)
}

/// The median of the rounds.
async fn ours(shell: &Shell, input: &str, objects: usize, flags: &[&str]) -> f64 {
    shell.write("objects.yaml", input);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut command = support::layerhaul();
        command.env("HOME", shell.home()).args(["rewrite", "--via", "hub.test", "objects.yaml"]).args(flags);
        rounds.push(time(shell, command, objects).await.unwrap());
    }
    rounds.sort_by(f64::total_cmp);
    rounds[ROUNDS / 2]
}

fn row(work: &str, figure: &str, target: &str, is_met: bool) {
    println!("| {work} | {figure} | {target} | {} |", if is_met { "met" } else { "**missed**" });
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (shell, objects) = (Shell::new(), std::env::args().find_map(|it| it.parse().ok()).unwrap_or(OBJECTS));
    let rename = |n| json!({"name": format!("up.test/team/app-{n}"), "newName": format!("hub.test/up.test/team/app-{n}")});
    let images: Vec<_> = (0..IMAGES).map(rename).collect();
    shell.write("kustomization.yaml", json!({"resources": ["objects.yaml"], "images": images}).to_string());
    println!("| Work | Measured | Target | Result |\n|---|---|---|---|");

    for objects in [objects / 10, objects] {
        let input = stream(objects);
        let seconds = ours(&shell, &input, objects, &[]).await;
        let work = format!("{objects} objects, {:.1} MB", input.len() as f64 / 1e6);
        row(&work, &format!("{seconds:.3} s"), "under 1 s", seconds < 1.0);
        let theirs = time(&shell, shell.command("kustomize build ."), objects).await;
        let (bound, theirs) = theirs.map_or(("over ", PATIENCE.as_secs_f64()), |theirs| ("", theirs));
        let figure = format!("{bound}{theirs:.1} s, {bound}{:.0}× as long", theirs / seconds);
        row("The same by kustomize", &figure, "10×", theirs >= 10.0 * seconds);
    }

    let forms = [
        ("YAML", stream as fn(usize) -> String, &[][..]),
        ("YAML, with a pull secret", stream, &["--pull-secret", "key"]),
        ("one line of JSON, with a pull secret", json_list, &["--pull-secret", "key"]),
    ];
    for (form, write, flags) in forms {
        let small = ours(&shell, &write(objects), objects, flags).await;
        let large = ours(&shell, &write(objects * GROWTH), objects * GROWTH, flags).await;
        let (figure, most) =
            (format!("{small:.3} s to {large:.3} s, {:.1}×", large / small), GROWTH as f64 * 1.25);
        row(
            &format!("{GROWTH}× the objects, as {form}"),
            &figure,
            &format!("at most {most}×"),
            large / small <= most,
        );
    }
}
