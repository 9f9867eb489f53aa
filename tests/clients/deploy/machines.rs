//! The systemd unit and the Compose files.

use super::*;

#[tokio::test]
#[ignore = "needs systemd-analyze"]
async fn the_unit_is_valid_and_hardened() {
    let shell = project_shell();
    let unit = include_str!("../../../deploy/systemd/layerhaul.service");
    let binary = shell.home().join("layerhaul");
    shell.write("layerhaul.service", unit.replace("/usr/local/bin/layerhaul", binary.to_str().unwrap()));

    // It only warns of an unknown key.
    let verified = shell.command("systemd-analyze verify ./layerhaul.service").output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
    assert!(!String::from_utf8_lossy(&verified.stderr).contains("layerhaul.service"), "{verified:?}");
    // In tenths of the exposure that it prints.
    shell.run("systemd-analyze security --offline=true --threshold=16 ./layerhaul.service").await;
}

#[tokio::test]
#[ignore = "needs docker-compose"]
async fn the_compose_files_and_their_configurations_are_valid() {
    let mut shell = project_shell();
    let resolve =
        |name| format!("docker-compose -f project/deploy/compose/{name}/compose.yaml config --format json");
    assert!(shell.fail(&resolve("replicas")).await.contains("choose a password"));
    shell.export("POSTGRES_PASSWORD", "for the database");
    shell.export("S3_PASSWORD", "for the bucket");

    for (name, service) in [("single", "layerhaul"), ("replicas", "first")] {
        let project: Value = shell.run(&resolve(name)).await.parse().unwrap();
        let service = &project["services"][service];
        let path = |value: &Value| std::path::PathBuf::from(value.as_str().unwrap());

        assert!(path(&service["build"]["context"]).join(path(&service["build"]["dockerfile"])).is_file());
        assert_eq!(service["read_only"], true);
        let ports = service["ports"].as_array().unwrap();
        assert!(ports.iter().all(|it| it["host_ip"] == "127.0.0.1" && it["target"] == 5000), "{ports:?}");
        let mount = &service["volumes"][0];
        let file = path(&service["command"][2]);
        let file = path(&mount["source"]).join(file.strip_prefix(path(&mount["target"])).unwrap());
        shell.run(&format!("./layerhaul check --config {}", file.display())).await;
    }
}
