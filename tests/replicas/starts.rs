//! A first start, a refused one, and the way from a single node.

use std::process::Command;

use crate::cluster::*;

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn replicas_that_start_at_once_migrate_and_declare_once() {
    let filters = json!([{"type": "repository", "value": "origin.test/team/app"}]);
    let declared = json!({"preheat": {"policies": [{"name": "declared", "filters": filters}]}});

    let Cluster { replicas, .. } = &Cluster::on(Tier::new(), declared);

    for replica in replicas {
        let policies = replica.admin().get("/preheat/policies").await.json();
        let names = Vec::from_iter(policies.as_array().unwrap().iter().map(|it| &it["name"]));
        assert_eq!(names, ["notified-pushes", "declared"]);
        assert!(!replica.log().contains("ERROR"), "{}", replica.log());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_database_that_cannot_be_used_is_named_without_its_password() {
    let (tier, upstream) = (Arc::new(Tier::new()), Registry::start());
    let launch = Launch::replica(&tier, &config(&upstream, json!({})));
    let text = std::fs::read_to_string(launch.config_file()).unwrap();
    let text = text.replace("postgres@", "nobody:hunter2@");
    std::fs::write(launch.config_file(), text).unwrap();

    let (code, _, errors) = outcome(&mut launch.command());

    assert_eq!(code, 1);
    assert_contains(&errors, "database cannot be used");
    assert!(!errors.contains("hunter2"));
}

fn migrate(node: &Proxy, tier: &Tier, replica: &Launch) -> Command {
    let mut command = layerhaul();
    command.arg("migrate").arg("--config").arg(replica.config_file()).arg("--data-dir").arg(node.data_dir());
    command.envs(tier.environment());
    command
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_single_nodes_data_moves_with_one_command() {
    let (upstream, mut node, admin) = start_hosting(json!({}));
    let (pinned, cached) = (publish(&upstream, "v1", &[MIB]), publish(&upstream, "cached", &[KIB]));
    let (imported, pushed) = (two_platforms(1), Image::new(2, &[LARGE]));
    let execution = admin.preheat(&json!({"images": [V1], "pin": true})).await;
    pull(&node, "cached", &cached).await;
    succeed(import(&node, V2, &imported));
    admin.push(OWN, "v1", &pushed).await;
    let policy = json!({"name": "mine", "filters": [{"type": "repository", "value": "origin.test/**"}]});
    assert_status(&admin.post("/preheat/policies", &policy).await, 201);
    let policies = admin.get("/preheat/policies").await.json();
    let (tier, token) = (Arc::new(Tier::new()), node.admin_token());
    let replica = Launch::replica(&tier, &config(&upstream, hosting()));
    let directory = node.data_dir();
    let in_place = || {
        let mut command = layerhaul();
        command.args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(replica.config_file());
        command.arg("--data-dir").arg(&directory).envs(tier.environment());
        command
    };

    assert_fails(migrate(&node, &tier, &replica), "another layerhaul");
    node.stop();
    assert_fails(in_place(), "layerhaul migrate");
    assert_contains(&succeed(migrate(&node, &tier, &replica)), "17 files");
    // A node that has run again must be migrated again.
    node.restart();
    node.stop();
    assert_fails(in_place(), "layerhaul migrate");
    assert_contains(&succeed(migrate(&node, &tier, &replica)), "17 files");
    drop(node);
    upstream.stop();

    let replica = replica.start();
    for (tag, image) in [("v1", &pinned), ("cached", &cached), ("v2", &imported)] {
        pull(&replica, tag, image).await;
    }
    assert_eq!(replica.client.pull(OWN, "v1").await.unwrap(), pushed.digest());
    assert_eq!(replica.admin_token(), token);
    assert_eq!(replica.admin().get("/preheat/policies").await.json(), policies);
    assert_eq!(replica.admin().ended(execution["id"].as_i64().unwrap()).await, execution);
    succeed(replica.cli(&format!("unpin {V1}")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_replicas_directory_is_not_taken_for_a_single_nodes() {
    let Cluster { replicas: [stopped, other, _], tier, .. } = &mut Cluster::start();
    stopped.stop();

    let mut without_configuration = layerhaul();
    without_configuration.args(["unpin", V1, "--data-dir"]).arg(stopped.data_dir());

    assert_fails(without_configuration, "is a replica's");
    assert_fails(migrate(stopped, tier, other), "is a replica's");
}
