//! The management API's records, lists, errors and rules.

use crate::site::*;

#[tokio::test]
async fn a_record_tells_how_far_each_artifact_is() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[MIB]);
    let hold = upstream.inject(&image.layers()[0], Fault::HoldAt(MIB / 2));

    let answer = proxy.admin().post(EXECUTIONS, &v1(json!({}))).await;
    assert_eq!((answer.status, answer.header("location")), (202, Some("/preheat/executions/1")));
    assert_eq!((&answer.json()["id"], &answer.json()["status"]), (&json!(1), &json!("Pending")));
    let done = async || record(&proxy, 1).await["artifacts"][0]["bytes_done"].as_u64().unwrap() as usize;
    eventually("half is done", async || done().await == MIB / 2 + image.config().size()).await;
    let running = record(&proxy, 1).await;
    assert_eq!((&running["status"], &running["finish_time"]), (&json!("Running"), &Value::Null));
    assert_eq!(running["artifacts"][0]["digest"], image.digest());
    hold.lift();

    let ended = proxy.admin().ended(1).await;
    let [start, finish] = ["start_time", "finish_time"]
        .map(|key| humantime::parse_rfc3339(ended[key].as_str().unwrap()).unwrap());
    assert!(start <= finish);
    assert_eq!(
        json!([ended["status"], ended["trigger_type"], ended["error"]]),
        json!(["Finished", "manual", null])
    );
    let artifact = json!({
        "name": V1, "kind": "image", "digest": image.digest(), "platforms": ["linux/amd64"], "status": "Finished",
        "bytes_done": image.blob_bytes(), "bytes_total": image.blob_bytes(), "error": null, "note": null,
    });
    assert_eq!(ended["artifacts"], json!([artifact]));
    assert_eq!(stop(&proxy, 1).await, ended, "stopping what has ended changes nothing");
}

#[tokio::test]
async fn executions_are_listed_newest_first_by_page_and_filter() {
    let (upstream, proxy) = start();
    publish(&upstream, "v1", &[KIB]);
    for tag in ["v1", "absent", "v1", "absent", "v1"] {
        proxy.admin().ended(proxy.admin().submit(&json!({"images": [named(tag)]})).await).await;
    }

    for (query, ids, total) in [
        ("", json!([5, 4, 3, 2, 1]), "5"),
        ("page_size=2&page=2", json!([3, 2]), "5"),
        ("page=4294967295", json!([]), "5"),
        ("status=Failed", json!([4, 2]), "2"),
        ("status=Finished&trigger_type=manual&page_size=1", json!([5]), "3"),
        ("trigger_type=event", json!([]), "0"),
    ] {
        let page = proxy.admin().get(&format!("{EXECUTIONS}?{query}")).await;
        assert_eq!((column(&page.json(), "id"), page.header("x-total-count")), (ids, Some(total)), "{query}");
    }
}

#[tokio::test]
async fn every_error_has_one_shape() {
    let (_upstream, proxy) = start_with(classes());
    let admin = proxy.admin();

    for (order, status, cause) in [
        (json!({}), 400, "images"),
        (json!("redis"), 400, "body"),
        (json!({"image": [V1]}), 400, "`image`"),
        (json!({"images": vec!["a"; 10_001]}), 400, "10000"),
        (v1(json!({"platforms": ["linux/*"]})), 400, "linux/*"),
        (v1(json!({"runtime_classes": ["gpu"]})), 400, "kata"),
        (v1(json!({"bandwidth": "fast"})), 400, "fast"),
        (v1(json!({"credentials": {"username": "me"}})), 400, "password"),
        (json!({"images": ["a".repeat(8 * MIB)]}), 413, "8 MiB"),
    ] {
        assert_refused(&admin.post(EXECUTIONS, &order).await, status, cause);
    }
    for (method, path, status, cause) in [
        (Method::GET, "/preheat/executions/7", 404, "execution"),
        (Method::PUT, "/preheat/executions/7", 404, "execution"),
        (Method::GET, "/preheat/executions/seven", 400, "seven"),
        (Method::GET, "/preheat/executions/7?wait=-1", 400, "negative"),
        (Method::GET, "/preheat/executions?status=Done", 400, "Finished"),
        (Method::GET, "/preheat/executions?size=1", 400, "page_size"),
        (Method::DELETE, "/preheat/executions", 405, "Method"),
        (Method::POST, "/api/unpin", 400, "body"),
        (Method::GET, "/api/unheard-of", 404, "route"),
    ] {
        assert_refused(&admin.send(method, path).await, status, cause);
    }
    assert_eq!(admin.get(EXECUTIONS).await.json(), json!([]));
}

#[tokio::test]
async fn every_documented_route_exists_and_needs_the_token() {
    let (_upstream, proxy) = start();
    let answer = proxy.admin().get("/api/openapi.json").await;
    let document = answer.json();

    assert!(document["openapi"].as_str().unwrap().starts_with("3."));
    assert!(document["paths"][EXECUTIONS]["post"]["responses"]["202"].is_object());
    for name in answer.text().split("#/components/schemas/").skip(1).flat_map(|rest| rest.split('"').next()) {
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let (method, path): (Method, _) =
                (method.to_uppercase().parse().unwrap(), path.replace("{id}", "7"));
            // That one needs only `pull`, which anyone has here.
            let strangers = [proxy.client.clone(), proxy.client.authorized("Bearer guessed")];
            for stranger in strangers.iter().filter(|_| path != "/api/setup/operator") {
                assert_refused(&stranger.send(method.clone(), &path).await, 401, "token");
            }
            let answer = proxy.admin().send(method, &path).await;
            assert!(answer.status < 405 && !answer.text().contains("no such route"), "{path}: {answer:?}");
        }
    }
}

#[tokio::test]
async fn a_rule_for_some_repositories_shows_and_stops_only_its_users_executions() {
    let (upstream, alice) = (Registry::start(), Login { user: "alice", password: "alices-s3cret" });
    let rules = json!({
        "auth": {"htpasswdFile": "users"},
        "access": [{"users": ["alice"], "repositories": ["origin.test/team/**"], "allow": ["preheat"]}],
    });
    let proxy = Launch::new(&config(&upstream, rules)).file("users", alice.htpasswd(4)).start();
    let (alice, image) = (proxy.client.basic(alice), publish(&upstream, "v1", &[KIB]));
    warm(&proxy, json!({})).await;

    alice.preheat(&v1(json!({}))).await;

    let foreign = format!("origin.test/other/app@{}", image.digest());
    for order in [json!({"images": [V1, foreign]}), json!({"blobs": [foreign]})] {
        assert_refused(&alice.post(EXECUTIONS, &order).await, 403, "other/app");
    }
    assert_eq!(column(&alice.get(EXECUTIONS).await.json(), "id"), json!([2]));
    assert_eq!(column(&proxy.admin().get(EXECUTIONS).await.json(), "id"), json!([2, 1]));
    for (method, path, status) in [
        (Method::GET, "/preheat/executions/1", 404),
        (Method::PUT, "/preheat/executions/1", 404),
        (Method::GET, "/preheat/dragonfly/oapi/v1/jobs/1", 404),
        (Method::GET, "/api/images", 403),
        (Method::POST, "/api/remove", 403),
    ] {
        assert_refused(&alice.send(method, path).await, status, "");
    }
}

#[tokio::test]
async fn the_queue_is_bounded_and_has_room_again_after_a_stop() {
    let (upstream, proxy) = start();
    upstream.inject(Kind::Manifest, Fault::Silence);
    let order = json!({"images": (0..9990).map(|tag| named(&tag.to_string())).collect::<Vec<_>>()});
    for _ in 0..5 {
        proxy.admin().submit(&order).await;
    }

    assert_refused(&proxy.admin().post(EXECUTIONS, &v1(json!({}))).await, 429, "try again");

    assert_eq!(stop(&proxy, 1).await["status"], "Stopped");
    assert_eq!(proxy.admin().submit(&v1(json!({}))).await, 6);
}

#[tokio::test]
async fn the_history_is_bounded() {
    let (_upstream, mut proxy) = start();
    let order = json!({"images": (0..10_000).map(|number| format!("!{number}")).collect::<Vec<_>>()});
    for _ in 0..12 {
        proxy.admin().ended(proxy.admin().submit(&order).await).await;
    }

    // It is pruned at each start, which is sooner than the next turn.
    proxy.restart();

    eventually("the oldest is gone", async || record(&proxy, 1).await["id"].is_null()).await;
    assert_eq!(proxy.admin().submit(&v1(json!({}))).await, 13);
}
