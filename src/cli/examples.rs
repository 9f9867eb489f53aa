//! The examples that end each command's `--help`.

use clap::Command;

/// What it does, and a line for a shell. It is shown under the command that it runs.
const EXAMPLES: &[(&str, &str)] = &[
    ("Mirror the well-known public registries, for this machine", "layerhaul serve"),
    ("Serve the network", "layerhaul serve --listen :5000 --config layerhaul.yaml"),
    ("Serve only what is held", "layerhaul serve --offline --data-dir /var/lib/layerhaul"),
    ("Before a restart", "layerhaul check --config /etc/layerhaul/config.yaml"),
    ("See which rule maps a name", "layerhaul resolve --config layerhaul.yaml --explain redis:7"),
    ("Send a workload's pulls through the proxy", "layerhaul rewrite --via hub.corp.test app.yaml"),
    ("Map the names in a directory's files", "layerhaul rewrite --config layerhaul.yaml -i manifests/"),
    ("List what a chart pulls", "helm template web ./chart | layerhaul images"),
    ("Warm two images", "layerhaul preheat redis:7 ghcr.io/org/app:v1"),
    ("Warm a list, slowly", "layerhaul preheat -f images.txt --platform linux/arm64 --bandwidth 20MiB"),
    ("Find an image on another machine's proxy", "layerhaul ls --server https://hub.corp.test redis"),
    ("List what clients asked for and did not get", "layerhaul ls --missing"),
    ("Keep every platform of an image", "layerhaul pin --platform all registry.k8s.io/pause:3.10"),
    ("Let an image be evicted again", "layerhaul unpin registry.k8s.io/pause:3.10"),
    ("Free an image's space now", "layerhaul rm redis:7"),
    ("Make a bundle, with no server running", "layerhaul export --data-dir cache -f images.txt -o site.tar"),
    ("Carry only what is new", "layerhaul export -f images.txt --since site.tar -o delta.tar"),
    ("Take in a bundle and its update", "layerhaul import site.tar delta.tar"),
    ("Take in an image from Docker", "docker save app:v1 | layerhaul import -"),
    ("Copy a bundle into Harbor", "layerhaul push --bundle site.tar --to harbor.corp.test/mirror"),
    ("List the policies for a script", "layerhaul policy ls --json"),
    ("See why each tag is in or out", "layerhaul policy run releases --dry-run"),
    ("List the instances for a script", "layerhaul instance ls --json"),
    (
        "Hand a stopped node to replicas",
        "layerhaul migrate --config replicas.yaml --data-dir /var/lib/layerhaul",
    ),
    ("Check a directory, whether or not it is served", "layerhaul verify --data-dir /var/lib/layerhaul"),
    ("Point this node at a proxy", "layerhaul setup containerd --write --mirror http://hub.corp.test:5000"),
    ("Take that back", "layerhaul setup containerd --undo"),
    ("Mirror Docker Hub with the proxy on this machine", "layerhaul setup docker --write"),
    ("Print the settings", "layerhaul setup podman --mirror https://hub.corp.test --registry quay.io"),
    ("Never go to an origin", "layerhaul setup k3s --write --no-fallback --mirror https://hub.corp.test"),
    ("Write a builder's file", "layerhaul setup buildkit --write --path buildkitd.toml"),
    ("Name two images", "layerhaul setup operator --via hub.corp.test redis:7 DB_IMAGE=quay.io/org/pg:16"),
    ("For two namespaces", "layerhaul setup pull-secret --username ci --password-file secret -n shop,web"),
    ("Register the webhook", "layerhaul setup webhook --mirror https://hub.corp.test | kubectl apply -f -"),
    ("Find out why a pull misses the mirror", "layerhaul doctor --mirror http://hub.corp.test:5000 redis:7"),
    ("Check only the proxy and its upstreams", "layerhaul doctor --no-node"),
    ("For an editor", "layerhaul schema > layerhaul.schema.json"),
    ("bash", "layerhaul completions bash > ~/.local/share/bash-completion/completions/layerhaul"),
    ("zsh, into a directory of $fpath", "layerhaul completions zsh > ~/.zfunc/_layerhaul"),
    ("fish", "layerhaul completions fish > ~/.config/fish/completions/layerhaul.fish"),
];

const FIRST_STEPS: &[(&str, &str)] = &[
    ("Run a mirror; then: docker pull 127.0.0.1:5000/library/alpine", "layerhaul serve"),
    ("Send this node's pulls to it", "layerhaul setup containerd --write --mirror http://127.0.0.1:5000"),
    ("Warm an image before a rollout", "layerhaul preheat redis:7"),
];

pub fn add_to(program: Command) -> Command {
    let name = program.get_name().to_owned();
    program.after_help(section(FIRST_STEPS.iter())).mut_subcommands(|it| add_below(&name, it))
}

fn add_below(parent: &str, command: Command) -> Command {
    let path = format!("{parent} {}", command.get_name());
    if command.has_subcommands() {
        return command.mut_subcommands(|it| add_below(&path, it));
    }
    command.after_help(section(of(&path)))
}

fn of(path: &str) -> impl Iterator<Item = &(&str, &str)> {
    EXAMPLES.iter().filter(move |(_, line)| words(line).starts_with(&words(path)))
}

/// Those that a shell would give this program.
fn words(line: &str) -> Vec<&str> {
    let from_the_program = line.split(' ').skip_while(|&word| word != "layerhaul");
    from_the_program.take_while(|word| !["|", ">"].contains(word)).collect()
}

fn section<'a>(examples: impl Iterator<Item = &'a (&'a str, &'a str)>) -> String {
    let style = *clap::builder::Styles::default().get_header();
    let examples: Vec<_> = examples.map(|(purpose, line)| format!("  # {purpose}\n  {line}")).collect();
    format!("{style}Examples:{style:#}\n{}", examples.join("\n\n"))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn each_example_parses() {
        for (_, line) in EXAMPLES.iter().chain(FIRST_STEPS) {
            Cli::try_parse_from(words(line)).unwrap_or_else(|error| panic!("{line}\n{error}"));
        }
    }

    #[test]
    fn each_command_has_an_example() {
        fn check(path: &str, command: &Command) {
            assert!(of(path).next().is_some(), "add an example of `{path}`");
            command.get_subcommands().for_each(|it| check(&format!("{path} {}", it.get_name()), it));
        }
        check("layerhaul", &Cli::command());
    }
}
