//! Users with grants, at the command line, and every protocol against every role.

use std::net::SocketAddr;
use std::path::PathBuf;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::{Authority, ClusterFolder, Role};
use chunkmill_common::rpc::{Endpoint, Masters, Protocol, RpcError};
use chunkmill_common::testing::DEADLINE;
use chunkmill_dfs::{Client, NodeAddress};
use chunkmill_dfs_client::{ConnectionExt, MembersExt};
use chunkmill_dfs_state::{Grants, Mac, Member};
use chunkmill_mapreduce::Job;
use chunkmill_mapreduce_client::JobExt;
use chunkmill_mapreduce_protocol::link::{WorkerCommand, WorkerRegistration};
use chunkmill_mapreduce_protocol::services::{
    FetchRequest, FoundSegments, JobRequest, JobService, JobSubmission, ShuffleService, WorkerService,
};
use chunkmill_mapreduce_protocol::spec::{PackageDigest, Packing, ShippedFile, ShippedFileOrigin, SubmitOptions};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_tests::{Cluster, Run, wait_until};
use serde_json::json;

use crate::target::{Target, files_under};

/// A cluster in which bea has her home and may read `/data/open`, and bob has only his home.
struct Household {
    target: Target,
    runtime: tokio::runtime::Runtime,
}

fn grants(read: &[&str], write: &[&str]) -> Grants {
    let [read, write] = [read, write].map(|paths| paths.iter().map(|path| path.parse().unwrap()).collect());
    Grants { read, write }
}

impl Household {
    fn new() -> Self {
        let target = Target::cluster("--nodes 1 --slots 2 --set replicas=1");
        target.write("data/open/a.txt", "b\na\n");
        target.write("data/closed/a.txt", "secret\n");
        target.write("data/open/b.txt", "c\n");
        // Small files that are put together share a chunk.
        target.dfs(["put", "-r", "data", "/data"]).succeeds();
        let household = Self { target, runtime: tokio::runtime::Runtime::new().unwrap() };
        for (name, grants) in [("bea", grants(&["/data/open"], &["/home/bea"])), ("bob", grants(&[], &["/home/bob"]))] {
            household.credentials(name, Role::User).save(household.folder_of(name)).unwrap();
            household.as_admin(async |admin| admin.enroll(Member::new(name, Role::User, grants)).await.unwrap());
        }
        household
    }

    fn cluster(&self) -> &Cluster {
        self.target.nodes().unwrap()
    }

    fn folder_of(&self, name: &str) -> PathBuf {
        self.target.path(name)
    }

    fn credentials(&self, name: &str, role: Role) -> ClusterFolder {
        let credentials = Authority::load(self.cluster().folder()).unwrap().issue(name, role).unwrap();
        ClusterFolder { credentials, ..ClusterFolder::load(self.cluster().folder()).unwrap() }
    }

    fn as_admin<T>(&self, act: impl AsyncFnOnce(Client) -> T) -> T {
        self.runtime.block_on(async { act(Client::connect(self.cluster().folder()).unwrap()).await })
    }

    fn sh(&self, name: &str, script: &str) -> Run {
        self.target.sh(script).env("CHUNKMILL_CLUSTER", self.folder_of(name))
    }
}

#[test]
fn jobs_read_and_write_their_owners_holds_without_a_grant() {
    let household = Household::new();
    let (bea, bob) = (|script: &str| household.sh("bea", script), |script: &str| household.sh("bob", script));
    let client = household.runtime.block_on(async { Client::connect(household.folder_of("bea")).unwrap() });
    let hold = household.runtime.block_on(client.create_hold(DEADLINE * 10)).unwrap();
    let run = |arguments: &str| format!("mapreduce run {}", arguments.replace('@', &format!("hold:{hold}")));
    bea(&run("--mapper cat --reducers 0 --input /data/open/b.txt --output @/z")).succeeds();
    bea(&run("sort --input /data/open/a.txt --output @/deep/y")).succeeds();
    bea(&run("sort --input @/z --output @/deep/y")).fails("exists");
    let mapper = "--mapper 'cat - part-00000' --file dfs:@/z/part-00000 --reducers 0";
    bea(&run(&format!("{mapper} --input @/z --input @/deep --output /home/bea/out"))).succeeds();
    assert_eq!(bea("dfs cat '/home/bea/out/part-*'").succeeds().text().replace('\t', ""), "c\na\nb\nc\n");

    let failing = run("--mapper 'cat >&2; exit 3' --max-attempts 1 --input @/deep/y --output @/no --json");
    let job = bea(&failing).fails("status 3").json()["job"].as_str().unwrap().to_owned();
    bea(&format!("mapreduce replay {job}")).fails("a\nb\n");
    for paths in ["--input @/z --output /home/bob/out", "--input /home/bob --output @/out"] {
        bob(&run(&format!("sort {paths}"))).fails("bob may not");
        household.target.sh(&run(&format!("sort {paths}"))).fails("may not");
    }

    // A job outlasts a change of grants and of leader, and not its output's hold.
    let report = bea(&run("--mapper 'sleep 600' --input @/z --output @/never --detach --json")).json();
    let job = report["job"].as_str().unwrap();
    household.as_admin(async |admin| admin.set_grants("bea", grants(&[], &["/home/bea"])).await.unwrap());
    household.cluster().down();
    household.cluster().up();
    assert_eq!(bea(&format!("mapreduce status {job} --json")).json()["state"], "running");
    household.runtime.block_on(client.drop_hold(hold)).unwrap();
    bea(&format!("mapreduce wait {job}")).fails("has expired or was dropped");
    bea(&run("sort --input @/z --output /home/bea/late")).fails("has expired");
}

#[test]
fn a_node_keeps_each_owners_packages_where_tasks_can_only_read_them() {
    let household = Household::new();
    let target = &household.target;
    // Where the package is absent, the client is only asking for the job's description.
    let look =
        r#"[ -e kit ] && { cat kit/word; touch kit/new || echo >>kit/word || echo sealed; } >"$CHUNKMILL_OUTPUT/seen""#;
    let fragile = chunkmill_tests::example("fragile");
    let program =
        format!("#!/bin/sh\n{look}\n[ -e fragile ] && exec ./fragile \"$@\"\nexec {} \"$@\"", fragile.display());
    target.write("program", program);
    target.put("/home/bea/in", "line\n");
    target.put("/home/bob/in", "line\n");
    let [first, second] = ["first", "second"].map(|word| {
        target.sh(&format!("echo {word} >word && tar -cf {word}.tar word && chmod +x program")).succeeds();
        PackageDigest::of(&target.read(format!("{word}.tar"))[..]).unwrap()
    });
    let run = |member: &str, archive: &str, digest, is_incremental| {
        let (folder, home) = match member {
            "admin" => (household.cluster().folder().to_owned(), "/home/bea".to_owned()),
            _ => (household.folder_of(member), format!("/home/{member}")),
        };
        let job = Job::program(target.path("program")).file(&fragile).package(target.path(archive), "kit", digest);
        let job = job.input(format!("{home}/in")).output(format!("{home}/out")).overwrite(true).reducers(0);
        let submit = async { chunkmill_mapreduce::Client::connect(folder)?.run(job.incremental(is_incremental)).await };
        let report = household.runtime.block_on(submit).unwrap();
        let seen = || String::from_utf8(household.cluster().cat(&format!("{home}/out/seen"))).unwrap();
        (report.error.unwrap_or_else(seen), report.maps_reused)
    };
    for member in ["admin", "bea"] {
        assert_eq!(run(member, "first.tar", first, true), ("first\nsealed\n".to_owned(), 0));
    }
    // The digest is all that counts once the node has the package, and only for the same owner.
    assert_eq!(run("bea", "second.tar", first, true), ("first\nsealed\n".to_owned(), 1));
    assert!(run("bob", "second.tar", first, false).0.contains("does not match its digest"));
    assert_eq!(run("bea", "second.tar", second, true), ("second\nsealed\n".to_owned(), 0));

    let kept = |name: &str| {
        let files = files_under(&household.cluster().member_folder("node-1").join("packages"));
        files.iter().filter(|file| file.ends_with(name) && file.metadata().is_ok_and(|file| file.len() > 0)).count()
    };
    wait_until("the packages are on the disk", || kept("bytes") == 3);
    household.cluster().down();
    household.cluster().up();
    assert_eq!(run("bea", "second.tar", first, false).0, "first\nsealed\n");
    target.chunkmill(["set", "package-space=0"]).succeeds();
    assert_eq!(run("bea", "second.tar", second, false).0, "second\nsealed\n");
    wait_until("the packages are gone", || kept("word") == 0);
}

#[test]
fn users_work_within_their_grants_and_their_jobs_do_too() {
    let household = Household::new();
    let (bea, bob) = (|script: &str| household.sh("bea", script), |script: &str| household.sh("bob", script));
    files_follow_grants(&bea);
    jobs_follow_grants(&household, &bea);

    let failing =
        "mapreduce run --mapper 'cat >&2; exit 3' --max-attempts 1 --input /data/open --output /home/bea/no --json";
    let job = bea(failing).fails("status 3").json()["job"].as_str().unwrap().to_owned();
    assert!(bea(&format!("mapreduce logs {job}")).succeeds().text().contains("b\na\n"));
    bea(&format!("mapreduce replay {job}")).fails("b\na\nc\n");
    for verb in ["logs", "replay", "kill"] {
        bob(&format!("mapreduce {verb} {job}")).fails("only its owner, bea, or an administrator may");
    }
    let seen = bob(&format!("mapreduce status {job} --json")).outcome().json();
    assert_eq!(
        [&seen["owner"], &seen["state"], &seen["output"], &seen["counters"]],
        [&json!("bea"), &json!("failed"), &json!(""), &json!({})]
    );
    assert!(!bob("mapreduce list --json").succeeds().text().contains("status 3"));
    household.target.command(&format!("logs {job}")).succeeds();

    // A job ends with the grant that it needs, and only then.
    let start = |output: &str| {
        let report = bea(&format!("mapreduce run --mapper 'sleep 600' {output} --detach --json")).json();
        report["job"].as_str().unwrap().to_owned()
    };
    let (reading, own) =
        (start("--input '/data/*/a.txt' --output /home/bea/1"), start("--input /home/bea/mine --output /home/bea/2"));
    let state = |job: &str| household.target.command(&format!("status {job} --json")).outcome().json()["state"].clone();
    household.as_admin(async |admin| admin.set_grants("bea", grants(&[], &["/home"])).await.unwrap());
    assert_eq!([state(&reading), state(&own)], ["killed", "running"]);
    bea(&format!("mapreduce replay {job}")).fails("may not read /data/open");
    household.as_admin(async |admin| admin.revoke("bea").await.unwrap());
    assert_eq!(state(&own), "killed");
    bea("mapreduce list").fails("revoked");
    bea("dfs ls /home").fails("revoked");
}

fn files_follow_grants(bea: &impl Fn(&str) -> Run) {
    let script = "set -e; dfs mkdir -p /home/bea; echo mine | dfs put - /home/bea/mine; echo more | dfs append - /home/bea/mine
        dfs cp -r /data/open /home/bea/copy; dfs mv /home/bea/copy /home/bea/moved; dfs rm -r /home/bea/moved
        dfs undelete /home/bea/moved; dfs put -r data/open /home/bea/packed; dfs sync data/open /home/bea/synced
        dfs sync --download /data seen; dfs sync --download --delete /data/open seen/open
        dfs get -r /data got; dfs getmerge /data/open merged; dfs setrep 1 /home/bea
        dfs fsck --verify; dfs df; dfs du /; dfs ls -R /; dfs trash ls; dfs trash empty; dfs locate /home/bea/mine; chunkmill status";
    let seen = bea(script).succeeds().text();
    assert!(seen.contains("/data/open/a.txt") && !seen.contains("closed"), "{seen}");
    let read = bea(
        "find got -type f | sort; cat got/open/* merged; dfs cat '/data/*/a.txt' '/home/bea/*/b.txt' /home/bea/mine",
    );
    assert_eq!(read.succeeds().text(), "got/open/a.txt\ngot/open/b.txt\nb\na\nc\nb\na\nc\nb\na\nc\nc\nc\nmine\nmore\n");
    for (line, refusal) in [
        ("dfs cat /data/closed/a.txt", "bea may not read /data/closed/a.txt"),
        ("dfs cp -r /data /home/bea/all", "bea may not read /data"),
        ("dfs sync --download --delete /data data", "you may read only part of /data"),
        ("dfs put merged /data/open/new", "bea may not write /data/open/new"),
        ("dfs put -r data/open /data/open/new", "bea may not write /data/open/new"),
        ("dfs rm -r /home", "bea may not write /home"),
    ] {
        bea(line).fails(refusal);
    }
}

fn jobs_follow_grants(household: &Household, bea: &impl Fn(&str) -> Run) {
    let run =
        "mapreduce run --mapper 'cat - b.txt merged' --file dfs:/data/open/b.txt --file merged --input '/data/*/a.txt'";
    let sorted = bea(&format!("{run} --output /home/bea/out >&2 && dfs cat '/home/bea/out/part-*'")).succeeds().text();
    assert_eq!(sorted, "a\na\nb\nb\nc\nc\n");
    for (options, refusal) in [
        ("--input /data/closed --output /home/bea/x", "bea may not read /data/closed"),
        ("--input /data --output /home/bea/x", "bea may not read /data;"),
        ("--input '/d*' --output /home/bea/x", "bea may not read /data;"),
        ("--input '/data/c*' --output /home/bea/x", "matches no file"),
        ("--input /data/open --output /data/open/x", "bea may not write /data/open/x"),
        (
            "--input /data/open --output /home/bea/x --file dfs:/data/closed/a.txt",
            "bea may not read /data/closed/a.txt",
        ),
    ] {
        bea(&format!("mapreduce run --mapper cat {options}")).fails(refusal);
    }

    // What no command sends: shipments that name a path or a hold of somebody else's.
    household.as_admin(async |admin| {
        let (hold, bea) =
            (admin.create_hold(DEADLINE).await.unwrap(), Client::connect(household.folder_of("bea")).unwrap());
        let path = || "/data/closed/a.txt".to_owned();
        for (origin, uploads, refusal) in [
            (ShippedFileOrigin::Upload { file_name: path() }, None, "has not uploaded"),
            (ShippedFileOrigin::Upload { file_name: path() }, Some(hold), "bea may not write"),
            (ShippedFileOrigin::Local { path: path(), digest: String::new() }, None, "only --local"),
        ] {
            let options = SubmitOptions {
                inputs: vec!["/data/open".into()],
                output: "/home/bea/x".into(),
                ..SubmitOptions::default()
            };
            let shipped_files = vec![ShippedFile { name: "file".into(), packing: Packing::File, origin }];
            let submission =
                JobSubmission { options: JsonEncoded::new(options), shipped_files, description: None, session: None };
            let answer =
                bea.masters().call::<JobService>(&JobRequest::Submit { submission, uploads }.into()).await.unwrap();
            assert!(answer.as_ref().is_err_and(|error| error.to_string().contains(refusal)), "{answer:?}");
        }
    });
}

/// Opens a stream of some protocol with what is no request of any.
struct Probe<const MAGIC: u32>;

impl<const MAGIC: u32> Protocol for Probe<MAGIC> {
    const FORMAT: Format = Format::protocol("probed protocol", MAGIC.to_be_bytes());
    const CALLERS: &'static [Role] = Role::ALL;
    type Request = [u8; 32];
    type Response = ();
}

/// Whether a server went so far as to read the request.
async fn is_heard<const MAGIC: u32>(from: &Endpoint, server: SocketAddr) -> bool {
    match from.call::<Probe<MAGIC>>(server, &[0xff; 32], DEADLINE).await {
        Err(RpcError::Refused(why)) => why.contains("cannot read this request"),
        other => panic!("{}: {other:?}", String::from_utf8_lossy(&MAGIC.to_be_bytes())),
    }
}

#[test]
fn each_protocol_is_open_to_its_roles_alone_and_map_outputs_need_the_masters_word() {
    use Role::{Admin, Master, Node, User};
    let household = Household::new();
    household.target.command("run --mapper cat --reducer 'sleep 600' --input /data --output /out --detach").succeeds();
    household.as_admin(async |admin| {
        let status = admin.status().await.unwrap();
        let (master, node) = (status.masters[0].address, status.nodes[0].node.address);
        let stranger = Authority::generate().unwrap().issue("admin", Admin).unwrap();
        let members = Role::ALL.iter().map(|&role| (Some(role), household.credentials("probe", role).credentials));
        for (role, credentials) in members.chain([(None, stranger)]) {
            let from = Endpoint::client(&credentials, Some(master.ip())).unwrap();
            macro_rules! check {
                ($($server:ident $magic:literal $($allowed:ident)+,)+) => {$(
                    let is_allowed = role.is_some_and(|role| [$($allowed),+].contains(&role));
                    let heard = is_heard::<{ u32::from_be_bytes(*$magic) }>(&from, $server).await;
                    assert_eq!(heard, is_allowed, "{role:?} and {}", String::from_utf8_lossy($magic));
                )+};
            }
            check! {
                master b"CMRF" Master,
                master b"CMRJ" Master,
                master b"CMhi" Master,
                master b"CMmb" Master Admin,
                master b"CMms" Master Admin,
                master b"CMup" Master Admin,
                master b"CMpl" Master Admin User,
                master b"CMpr" Admin User,
                master b"CMRE" Master Node Admin User,
                master b"CMhb" Node,
                master b"CMwk" Node,
                master b"CMcr" Node,
                master b"CMjb" Admin User,
                master b"CMos" Admin User,
                master b"CMLD" Master Node Admin User,
                master b"CMmp" Master Node Admin User,
                master b"CMmd" Master Node Admin User,
                node b"CMrw" Master,
                node b"CMdi" Master,
                node b"CMon" Master,
                node b"CMsh" Node,
                node b"CMch" Master Node Admin User,
            }
        }
        shuffle_needs_the_ticket(Masters::connect(&household.credentials("probe", Node)).unwrap(), node).await;
    });
}

/// Links to the master as a worker with no slots, and so is told the running job's ticket.
async fn shuffle_needs_the_ticket(worker: Masters, node: SocketAddr) {
    let mut link = worker
        .open::<WorkerService>(&NodeAddress::new("probe", "rack", worker.endpoint().local_address()))
        .await
        .unwrap();
    link.sender.send(&WorkerRegistration::default()).await.unwrap();
    let description = loop {
        if let WorkerCommand::Open(description) = link.receiver.receive().await.unwrap() {
            break description;
        }
    };
    let is_served = async |ticket| {
        let fetch =
            FetchRequest { job: description.job, partition: 0, names: Vec::new(), maps_have_ended: false, ticket };
        let mut stream = worker.endpoint().open::<ShuffleService>(node, &fetch).await.unwrap();
        stream.receiver.next::<FoundSegments>().await.unwrap().is_some()
    };
    chunkmill_common::testing::eventually(async || is_served(description.shuffle_ticket).await.then_some(())).await;
    assert!(!is_served(Mac::default()).await);
}
