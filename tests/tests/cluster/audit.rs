//! The audit log, as `chunkmill audit` shows it.

use std::fs;

use chunkmill_dfs_state::AuditAction;
use chunkmill_tests::Cluster;
use serde_json::{Value, json};

use crate::s3::wire::Gateway;

fn audit(cluster: &Cluster, options: &str) -> Vec<Value> {
    let text = cluster.chunkmill(["audit"]).args(options.split_whitespace()).succeeds().text();
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// Each record's action, and its path if it has one.
fn outline(records: &[Value]) -> Vec<String> {
    let words =
        |record: &Value| Vec::from_iter(["action", "path"].iter().filter_map(|key| record[key].as_str())).join(" ");
    records.iter().map(words).collect()
}

#[test]
fn it_says_who_did_what_and_holds_no_secret() {
    let cluster = Cluster::start("--nodes 1 --slots 2 --set replicas=1");
    let token = cluster.chunkmill(["invite", "--role", "user", "--write", "/home"]).succeeds().text();
    cluster.chunkmill(["join", token.trim(), "--name", "ada", "--dir", "ada"]).succeeds();
    let ada = |script: &str| cluster.sh(script).env("CHUNKMILL_CLUSTER", "ada");
    ada("echo hush | dfs put - /home/a && echo more | dfs append - /home/a && dfs cp /home/a /home/b").succeeds();
    ada("dfs mv /home/b '/home/line\nend' && dfs rm --skip-trash '/home/line*'").succeeds();
    ada("dfs mkdir /elsewhere").fails("may not write");
    let run = "mapreduce run --input /home/a --env KEY=hush --param key=hush --no-backup-tasks";
    ada(&format!("{run} --mapper 'cat # hush' --output /home/out --name copying")).succeeds();
    ada(&format!("{run} --mapper 'echo hush >&2; exit 1' --output /home/failed")).fails("hush");
    let endless = ada(&format!("{run} --mapper 'sleep 600' --output /home/killed --detach --json")).succeeds().json();
    let key = ada("chunkmill s3 key --json").succeeds().json();
    let gateway = Gateway::start(cluster.chunkmill([""; 0]));
    gateway.with(&key).ask("PUT /home/object", &[("x-amz-meta-token", "hush")], b"hush").is(200);
    for _repeat in 0..2 {
        gateway.with(&key).bare("DELETE /home/object").is(204);
    }
    cluster.mapreduce(["kill", endless["job"].as_str().unwrap()]).succeeds();
    cluster.sh("chunkmill set trash-for=2d && chunkmill allow /srv && chunkmill grant ada --read /logs").succeeds();

    let hers = audit(&cluster, "--user ada");
    let expected = [
        "join",
        "write /home/a",
        "append /home/a",
        "copy /home/b",
        "move /home/line\nend",
        "remove /home/line\nend",
        "run /home/out",
        "finish /home/out",
        "run /home/failed",
        "finish /home/failed",
        "run /home/killed",
        "add-key",
        "write /home/object",
        "remove /home/object",
    ];
    assert_eq!(outline(&hers), expected);
    assert_eq!((&hers[6]["name"], &hers[6]["inputs"]), (&json!("copying"), &json!(["/home/a"])));
    assert_eq!(
        [&hers[5]["skip_trash"], &hers[7]["state"], &hers[9]["state"]],
        [&json!(true), &json!("succeeded"), &json!("failed")]
    );

    let (admin, last) = (&audit(&cluster, "--action invite")[0]["user"], audit(&cluster, "--last 4"));
    assert_eq!(outline(&last), ["kill /home/killed", "set", "allow", "grant"]);
    assert!(admin.is_string() && last.iter().all(|record| record["user"] == *admin), "{last:?}");
    assert_eq!([&last[0]["owner"], &last[3]["member"], &last[3]["read"][0]], ["ada", "ada", "/logs"]);
    assert_eq!(outline(&audit(&cluster, "--path /home/b --action move,remove")), ["move /home/line\nend"]);
    assert_eq!(audit(&cluster, &format!("--after {}", last[1]["id"])), last[2..]);
    assert!(audit(&cluster, &format!("--since {}", last[2]["time"].as_str().unwrap())).ends_with(&last[2..]));
    assert_eq!(audit(&cluster, "--until 1d"), [""; 0]);

    let all = cluster.chunkmill(["audit"]).json();
    assert_eq!(all, Value::from(audit(&cluster, "")));
    for secret in ["hush", token.trim(), key["secret_key"].as_str().unwrap()] {
        assert!(!all.to_string().contains(secret), "{secret} is in {all}");
    }
    ada("chunkmill audit").fails("ask an administrator");
    cluster.chunkmill(["audit", "--action", "delete"]).misused("remove");
}

#[test]
fn it_outlives_every_master_and_its_disk_and_shows_a_restore() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    let mut expected = Vec::new();
    for name in ["master-1", "master-2", "master-3"] {
        cluster.dfs(["mkdir", &format!("/{name}")]).succeeds();
        expected.push(format!("mkdir /{name}"));
        let before = audit(&cluster, "");
        cluster.kill(name);
        fs::remove_dir_all(cluster.member_folder(name)).unwrap();
        assert_eq!(audit(&cluster, ""), before);
        cluster.up();
    }
    cluster.chunkmill(["backup", "saved"]).succeeds();
    cluster.down();
    cluster.chunkmill(["restore", "saved"]).succeeds();
    cluster.up();
    expected.push("restore".to_owned());
    assert_eq!(outline(&audit(&cluster, "--action mkdir,restore")), expected);
}

#[test]
fn it_stays_within_its_space_and_says_what_it_has_dropped() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1 --set audit-space=64KiB");
    cluster.put("/first", "");
    let paths = Vec::from_iter((0..100).map(|number| format!("/{number:0250}").repeat(8)));
    cluster.dfs(["mkdir", "-p"]).args(&paths).succeeds();
    let printed = cluster.chunkmill(["audit", "--path", "/"]).outcome().expect(0, "have been dropped").text();
    assert!((32 << 10..70 << 10).contains(&printed.len()), "{} bytes", printed.len());
    assert!(printed.contains("/first") && printed.contains(&paths[99]) && !printed.contains(&paths[0]));
}

#[test]
fn the_manual_lists_every_action() {
    let page = include_str!("../../../docs/audit.md");
    for action in AuditAction::ALL {
        assert!(page.contains(&format!("`{}`", action.name())), "{action:?}");
    }
}
