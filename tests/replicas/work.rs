//! Policies and executions.

use crate::cluster::*;

const POLICIES: &str = "/preheat/policies";

fn policy(name: &str, trigger: Value) -> Value {
    let filters = json!([{"type": "repository", "value": "origin.test/team/app"}]);
    json!({"name": name, "filters": filters, "trigger": trigger})
}

async fn record(replica: &Proxy, id: i64) -> Value {
    replica.admin().get(&format!("{EXECUTIONS}/{id}")).await.json()
}

/// An execution on the first replica, whose one layer is held up half way.
async fn begin_held(cluster: &Cluster) -> (i64, Image) {
    let image = publish(&cluster.upstream, "v1", &[2 * MIB]);
    let hold = cluster.upstream.inject(&image.layers()[0], Fault::HoldAt(MIB));
    let id = cluster.replicas[0].admin().submit(&json!({"images": [V1], "pin": true})).await;
    hold.struck().await;
    (id, image)
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn policies_made_on_all_replicas_at_once_are_one_list() {
    let Cluster { upstream, replicas, .. } = &Cluster::start();
    publish(upstream, "v1", &[KIB]);
    let create = async |replica: &Proxy, name: String| {
        replica.admin().post(POLICIES, &policy(&name, json!({"type": "manual"}))).await
    };

    let distinct = join_all(replicas.iter().map(|it| create(it, format!("of-{}", it.pid())))).await;
    let same = join_all(replicas.iter().map(|it| create(it, "same".into()))).await;

    distinct.iter().for_each(|answer| assert_status(answer, 201));
    assert_eq!(same.iter().filter(|answer| answer.status == 201).count(), 1, "{same:?}");
    for replica in replicas {
        // One is built in.
        assert_eq!(replica.admin().get(POLICIES).await.json().as_array().unwrap().len(), 5);
    }
    let id = &distinct[0].json()["id"];
    replicas[1].admin().preheat(&json!({"policy_id": id})).await;
    let path = format!("{POLICIES}/{id}");
    assert!(replicas[2].admin().send(Method::DELETE, &path).await.status < 300);
    assert_status(&replicas[0].admin().get(&path).await, 404);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn a_cron_policy_fires_once_each_time() {
    let Cluster { upstream, replicas: [a, b, _], .. } = &Cluster::start();
    publish(upstream, "v1", &[KIB]);
    let cron = json!({"type": "cron", "trigger_setting": {"cron": "* * * * * *"}});
    let began = std::time::Instant::now();
    let id = a.admin().post(POLICIES, &policy("each-second", cron)).await.json()["id"].clone();

    let history = format!("{EXECUTIONS}?policy_id={id}");
    let mut runs = 0;
    eventually("it has fired five times", async || {
        runs = b.admin().get(&history).await.json().as_array().unwrap().len() as u64;
        runs >= 5
    })
    .await;

    let ticks = began.elapsed().as_secs() + 1;
    assert!(runs <= ticks, "{runs} runs for {ticks} ticks");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn an_execution_is_watched_and_stopped_from_other_replicas() {
    let cluster = Cluster::start();
    let ((id, _), [a, b, c]) = (begin_held(&cluster).await, &cluster.replicas);

    let progress = async || record(b, id).await["artifacts"][0]["bytes_done"].as_u64();
    eventually("its progress shows", async || progress().await > Some(512 * KIB as u64)).await;
    assert_eq!(record(b, id).await["status"], "Running");
    assert_status(&c.admin().send(Method::PUT, &format!("{EXECUTIONS}/{id}")).await, 200);

    assert_eq!(b.admin().ended(id).await["status"], "Stopped");
    fills_end(a).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MinIO"]
async fn an_execution_whose_replica_died_goes_on_elsewhere() {
    let mut cluster = Cluster::start();
    let (id, image) = begin_held(&cluster).await;

    cluster.replicas[0].kill();
    cluster.upstream.heal();

    assert_eq!(cluster.replicas[1].admin().ended(id).await["status"], "Finished");
    cluster.upstream.stop();
    pull(&cluster.fresh(), "v1", &image).await;
}
