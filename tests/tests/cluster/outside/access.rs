//! Who may reach what, and where credentials never get to.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use chunkmill_common::identity::ClusterFolder;
use chunkmill_common::rpc::Masters;
use chunkmill_mapreduce_protocol::outside::{CredentialAnswer, CredentialService};
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_tests::{Outcome, Run};

use super::proxy::Fate;
use super::store::Store;
use crate::target::{Target, files_under, on_both};

on_both!(credentials_are_written_nowhere);

const TOKEN: &str = "a-session-token-that-must-stay-secret";

/// A cluster with the user bea, whose folder of credentials is `bea`.
pub fn cluster_with_user() -> Target {
    let target = Target::cluster("--nodes 1 --slots 2 --set replicas=1");
    target.sh("chunkmill join \"$(chunkmill invite --role user --write /bea)\" --name bea --dir bea").succeeds();
    target
}

pub fn as_bea(target: &Target, line: &str) -> Run {
    target.sh(line).env("CHUNKMILL_CLUSTER", target.path("bea"))
}

fn credentials_are_written_nowhere(target: &Target) {
    let store = Store::start();
    let [id, secret] = store.keys();
    store.put("/b/in", "a\n");
    // The profile lies outside the sandbox that is searched.
    let keys = store.write("keys", format!("[lab]\naws_access_key_id={id}\naws_secret_access_key={secret}\n"));
    let config = store.write("config", format!("[profile lab]\nendpoint_url={}\nregion=lab\n", store.proxy.url));
    let with_profile = |line: &str| {
        let run = target.command(line).env("AWS_PROFILE", "lab");
        run.env("AWS_SHARED_CREDENTIALS_FILE", &keys).env("AWS_CONFIG_FILE", &config)
    };
    let show = "--mapper 'env; env >&2' --reducers 0 --incremental --input s3://b/in";
    let mut printed = vec![with_profile(&format!("run {show} --output @/env")).succeeds()];
    printed.push(store.command(target, &format!("run {show} --output s3://b/env")).succeeds());
    assert!(store.text("/b/env").contains("CHUNKMILL_NODE="));

    // The server's error repeats the request, with the key's id and the token.
    let denied = || Fate::Refuse("403 Forbidden", String::new(), "AccessDenied");
    store.proxy.follow(move |request| if request.contains(TOKEN) { denied() } else { Fate::Pass });
    printed.push(
        store.command(target, "run sort --input s3://b/in --output @/x").env("AWS_SESSION_TOKEN", TOKEN).fails("403"),
    );
    store.proxy.follow(move |request| if request.starts_with("POST") { denied() } else { Fate::Pass });
    printed.push(store.command(target, "run sort --input s3://b/in --output s3://b/x").fails("AccessDenied"));

    let jobs = target.command("list").json();
    for job in jobs.as_array().unwrap().iter().map(|job| job["job"].as_str().unwrap()) {
        printed.extend(["status", "logs"].map(|verb| target.command(&format!("{verb} {job}")).outcome()));
    }
    if let Some(cluster) = target.nodes() {
        cluster.chunkmill(["backup", "backup"]).succeeds();
        cluster.down();
    }
    let outputs = printed
        .into_iter()
        .map(|Outcome { stdout, stderr, .. }| ("a command".into(), [stdout, stderr.into()].concat()));
    let files = files_under(target.temporary_folder().parent().unwrap()).into_iter().filter(|file| file.is_file());
    let files = files.map(|file| (file.display().to_string(), fs::read(&file).unwrap()));
    let mut has_found_the_job = false;
    for (place, bytes) in outputs.chain(files).chain(store.files("/b")) {
        let content = String::from_utf8_lossy(&bytes);
        let holds = |text: &str| content.contains(text);
        assert!(![id, secret, TOKEN].into_iter().any(holds), "{place} holds a secret");
        has_found_the_job |= holds(&store.proxy.url) && (place.contains("/raft/") || place.contains("/jobs/"));
    }
    assert!(has_found_the_job, "the search does not see where jobs are stored");
}

#[test]
fn users_reach_only_the_listed_endpoints_and_nodes_add_nothing_of_their_own() {
    let (store, target) = (Store::start(), cluster_with_user());
    let (url, cluster) = (&store.proxy.url, target.nodes().unwrap());
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let other_url = format!("http://{}", elsewhere.local_addr().unwrap());
    let [id, secret] = store.keys();
    cluster.kill("node-1");
    let own = [
        ("http_proxy", &*other_url),
        ("ALL_PROXY", &other_url),
        ("AWS_ACCESS_KEY_ID", id),
        ("AWS_SECRET_ACCESS_KEY", secret),
    ];
    cluster.restart_under(
        &[vec!["env".to_owned()], own.map(|(name, value)| format!("{name}={value}")).into()].concat(),
        "node-1",
    );
    store.put("/b/in/a", "a\n");

    let sort = || store.reach(as_bea(&target, "mapreduce run sort --input s3://b/in --output /bea/out --overwrite"));
    let sync = |folder: &str| store.reach(as_bea(&target, &format!("dfs sync {folder}")));
    sort().fails(&format!("\"chunkmill allow {url}\""));
    sync("s3://b/in /bea/in").fails("chunkmill allow");
    as_bea(&target, &format!("chunkmill allow {url}")).fails("administrator");
    assert_eq!(target.chunkmill(["allow", &format!("{url}/")]).json()[0], **url);
    sort().succeeds();
    sync("s3://b/in /bea/in").succeeds();
    assert!(target.text("/bea/out") == "a\n" && cluster.cat("/bea/in/a") == b"a\n");
    sync("s3://b/in /other").fails("may not");
    cluster.put("/closed/a", "a\n");
    sync("/closed s3://b/stolen").fails("may not");

    sort().env("AWS_NO_SIGN_REQUEST", "true").fails("403");
    sort().env("AWS_ACCESS_KEY_ID", "").env("AWS_SECRET_ACCESS_KEY", "").fails("there are no credentials");
    let location = format!("location: {other_url}/b\r\n");
    store.proxy.follow(move |_| Fate::Refuse("307 Temporary Redirect", location.clone(), "TemporaryRedirect"));
    sort().fails("redirects are not followed");
    elsewhere.set_nonblocking(true).unwrap();
    assert_eq!(elsewhere.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    target.chunkmill(["allow", "--remove", url]).succeeds();
    sort().fails("chunkmill allow");
}

#[test]
fn no_path_leads_out_of_the_listed_folders_or_into_a_nodes_own() {
    let target = cluster_with_user();
    let (node, top) = (target.nodes().unwrap().member_folder("node-1"), target.path("").canonicalize().unwrap());
    let sort = |input: &str, output: &str| {
        let paths = format!("--input {input} --output {output}").replace('@', &format!("file://{}", top.display()));
        as_bea(&target, &format!("mapreduce run sort {paths}"))
    };
    target.write("shared/in/a", "a\n");
    target.write("private/secret", "secret\n");
    fs::create_dir(target.path("shared/links")).unwrap();
    symlink("../../private", target.path("shared/links/out")).unwrap();
    symlink(&node, target.path("shared/node")).unwrap();
    sort("@/shared/in", "/bea/out").fails(&format!("\"chunkmill allow file://{}/shared/in\"", top.display()));
    target.chunkmill(["allow"]).args([top.join("shared")]).succeeds();
    sort("@/shared/in", "@/shared/out").succeeds();
    assert_eq!(target.read("shared/out/part-00000"), b"a\n");
    sort("@/shared/../private", "/bea/out").misused("..");
    for input in
        ["@/private", "@/shared/links", "@/shared/links/out/secret", "'@/shared/{..,in}/*'", "'@/shared/l*/*/s*'"]
    {
        assert_eq!(sort(input, "/bea/out").outcome().status, Some(1), "{input}");
    }
    sort("@/shared/in", "@/shared/links/out/new").fails("a link leads out");
    sort("@/shared/in", "@/shared").fails(&format!("cannot write file://{}/shared: it is the folder", top.display()));

    target.chunkmill(["allow"]).args([&top]).succeeds();
    sort("@/shared/node", "/bea/out").fails("a node's own files");
    sort("@/shared/in", "@/shared/node/new").fails("a node's own files");
    target.command(&format!("run sort --input file://{} --output /out", node.display())).fails("a node's own files");
    assert!(!target.exists("/bea/out") && !target.path("private/new").exists() && !node.join("new").exists());
}

#[test]
fn only_the_node_that_runs_a_jobs_task_is_told_its_credentials() {
    let (store, target) = (Store::start(), Target::cluster("--nodes 3 --slots 1"));
    let (cluster, gate) = (target.nodes().unwrap(), target.gate("gate"));
    store.put("/b/in", "a\n");
    let mapper = gate.command().replace("; cat'", "; cat >/dev/null; echo $CHUNKMILL_NODE'");
    let copy = format!("run --detach --mapper {mapper} --reducers 0 --input s3://b/in --output s3://b/out");
    let report = store.command(&target, &copy).json();
    let era = report["job"].as_str().unwrap().strip_prefix("job-1-").unwrap();
    let job = JobId { number: 1, era: u32::from_str_radix(era, 16).unwrap() };
    gate.wait_for(1);
    let is_told = |node: &&str| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let masters = Masters::connect(&ClusterFolder::load(cluster.member_folder(node)).unwrap()).unwrap();
            matches!(masters.call::<CredentialService>(&job).await.unwrap(), CredentialAnswer::Known(..))
        })
    };
    let told = Vec::from_iter(["node-1", "node-2", "node-3"].into_iter().filter(is_told));
    gate.open();
    target.command("wait 1").succeeds();
    assert_eq!(told, [store.text("/b/out").trim_end()]);
}
