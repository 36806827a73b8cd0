//! The replicated state of a master: the DFS's namespace and the job table, so that one entry can change both.

use chunkmill_common::codec::Format;
use chunkmill_common::replicated::{Context, Machine};
use chunkmill_dfs::master::{self as dfs, Host, Namespace};
use chunkmill_dfs::protocol::Change;
use chunkmill_dfs::{DfsPath, EntryKind, Hidden, HoldId, IfExists, Place, Refusal, Removal};
use serde::{Deserialize, Serialize};

use super::access;
use super::splits::InputFile;
use super::table::{Ending, JobAnswer, JobCommand, JobTable, Moment};
use super::tree::{Pin, SUCCESS_FILE, Tree, Workspace};

const STAGE_ATTRIBUTE: &str = "pipeline-stage";
const COLLECTION: &str = "/out";
const ATTEMPTS: &str = "/attempts";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub namespace: Namespace,
    pub jobs: JobTable,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Dfs(dfs::Command),
    Job(JobCommand),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Dfs(dfs::Answer),
    Job(JobAnswer),
}

impl Machine for Cluster {
    const FORMAT: Format = Format::new("cluster state", *b"CMcs", 1);
    type Command = Command;
    type Answer = Answer;

    fn apply(&mut self, context: Context, command: Command) -> Answer {
        match command {
            Command::Dfs(command) => {
                let narrowed_by = match &command {
                    dfs::Command::Change { caller, change: Change::Revoke(_) | Change::SetGrants { .. } } => {
                        Some(caller.clone())
                    }
                    _ => None,
                };
                let answer = self.namespace.apply(context, command);
                if let Some(admin) = narrowed_by {
                    self.end_disallowed_jobs(context, &admin);
                }
                Answer::Dfs(answer)
            }
            Command::Job(command) => {
                self.namespace.advance(context);
                Answer::Job(self.apply_to_jobs(context, command))
            }
        }
    }

    fn admits_master(&self, name: &str) -> bool {
        self.namespace.admits_master(name)
    }

    fn begin_era(&mut self, context: Context) {
        self.namespace.begin_era(context);
    }
}

impl Cluster {
    fn apply_to_jobs(&mut self, context: Context, command: JobCommand) -> JobAnswer {
        let (uploads, allowed) = match &command {
            JobCommand::Submit { owner, spec, uploads } => {
                (*uploads, access::check_again(&self.namespace, owner, spec, &[]))
            }
            _ => (None, Ok(())),
        };
        let settings = *self.namespace.settings();
        let moment = Moment { time_ms: context.time_ms, era: context.era as u32, settings, numbered: true };
        let answer = match allowed {
            Ok(()) => self.jobs.apply(&mut self.namespace, moment, command),
            Err(refusal) => JobAnswer::Refused(access::refused(refusal)),
        };
        if let Some(hold) = uploads {
            self.namespace.drop_hold(hold);
        }
        answer
    }

    /// A job runs no longer than its owner may read its input and write its output.
    fn end_disallowed_jobs(&mut self, context: Context, admin: &str) {
        let disallowed = self
            .jobs
            .running()
            .filter(|job| access::check_again(&self.namespace, &job.owner, &job.spec, &job.inputs.roots).is_err());
        for job in Vec::from_iter(disallowed.map(|job| job.id)) {
            let ending = Ending::Killed { by: format!("{admin}, who took from its owner the rights that it needs") };
            self.apply_to_jobs(context, JobCommand::End { job, ending, attempts: None });
        }
    }
}

impl Host for Cluster {
    fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    fn wrap(command: dfs::Command) -> Command {
        Command::Dfs(command)
    }

    fn unwrap(answer: Answer) -> Option<dfs::Answer> {
        if let Answer::Dfs(answer) = answer { Some(answer) } else { None }
    }

    fn runs_jobs(&self) -> bool {
        self.jobs.running().next().is_some()
    }
}

/// `path` is relative to the hold's root or, with no hold, absolute.
pub fn place(hold: Option<HoldId>, path: &str) -> Result<Place, String> {
    match hold {
        Some(hold) => DfsPath::root().join(path.trim_start_matches('/')).map(|path| Place::in_hold(hold, path)),
        None => DfsPath::parse(path).map(Place::from),
    }
    .map_err(|error| error.to_string())
}

/// Where an attempt stores the file `name`; with an empty name, its folder.
pub fn attempt_place(hold: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<Place, String> {
    place(hold, &format!("{ATTEMPTS}/{attempt_folder}/{name}"))
}

fn collected(hold: Option<HoldId>, name: &str) -> Result<Place, String> {
    place(hold, &format!("{COLLECTION}/{name}"))
}

fn say(refusal: Refusal) -> String {
    refusal.to_string()
}

impl Tree for Namespace {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.stat(&place(None, path).ok()?).ok().map(|entry| entry.kind)
    }

    fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, String> {
        let entries = self.list(&place(None, folder)?, None, usize::MAX).map_err(say)?.items;
        Ok(entries.iter().map(|entry| (entry.path.name().unwrap_or_default().to_owned(), entry.kind)).collect())
    }

    fn glob(&self, owner: &str, pattern: &str) -> Result<Vec<(String, EntryKind)>, String> {
        let entries = access::matches(self, owner, pattern).map_err(say)?;
        Ok(entries.iter().map(|entry| (entry.path.to_string(), entry.kind)).collect())
    }

    fn files(&self, path: &str, _stamped: bool) -> Result<Vec<InputFile>, String> {
        let files = self.walk_files(&place(None, path)?, Hidden::Skip, None, usize::MAX).map_err(say)?.items;
        let stamp = |file: &chunkmill_dfs::FileDescription| u128::from_be_bytes(file.stamp.to_bytes());
        Ok(files
            .iter()
            .map(|file| InputFile { path: file.path.to_string(), bytes: file.length, stamp: stamp(file) })
            .collect())
    }

    fn resolve(&self, path: &str) -> String {
        path.to_owned()
    }

    fn check_parents(&self, path: &str) -> Result<(), String> {
        self.can_create_folder(&place(None, path)?, IfExists::ReplaceAnything).map_err(say)
    }

    fn mark(&self, folder: &str) -> Option<Vec<u8>> {
        self.attribute(&place(None, folder).ok()?, STAGE_ATTRIBUTE).ok()?
    }
}

impl Workspace for Namespace {
    fn open(&mut self, owner: &str, pins: &[Pin<'_>]) -> Result<Option<HoldId>, String> {
        let hold = self.create_hold(owner, None);
        let pinned = pins.iter().try_for_each(|pin| {
            self.copy_file(&place(pin.source_hold, pin.source)?, &place(Some(hold), &pin.name)?, IfExists::Refuse)
                .map_err(say)
        });
        pinned.map(|()| Some(hold)).inspect_err(|_| self.drop_hold(hold))
    }

    fn collect(&mut self, hold: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<(), String> {
        self.rename(&attempt_place(hold, attempt_folder, name)?, &collected(hold, name)?, IfExists::Refuse).map_err(say)
    }

    fn withdraw(&mut self, hold: Option<HoldId>, name: &str) {
        for name in
            std::path::Path::new(name).ancestors().filter_map(|name| name.to_str()).filter(|name| !name.is_empty())
        {
            let Ok(place) = collected(hold, name) else { return };
            let occupied = self.stat(&place).is_ok_and(|entry| entry.is_folder())
                && self.usage(&place).is_ok_and(|usage| usage.files > 0);
            if occupied || Namespace::remove(self, &place, Removal::default().recursive(true)).is_err() {
                return;
            }
        }
    }

    fn seal(&mut self, hold: Option<HoldId>, mark: Option<Vec<u8>>) -> Result<(), String> {
        self.create_empty_file(&collected(hold, SUCCESS_FILE)?, IfExists::ReplaceFile).map_err(say)?;
        self.set_attribute(&place(hold, COLLECTION)?, STAGE_ATTRIBUTE, mark).map_err(say)
    }

    fn publish(&mut self, hold: Option<HoldId>, name: Option<&str>, to: &str, replace: bool) -> Result<(), String> {
        let if_exists = if replace { IfExists::ReplaceAnything } else { IfExists::Refuse };
        self.rename(&collected(hold, name.unwrap_or_default())?, &place(None, to)?, if_exists).map_err(say)
    }

    fn remove(&mut self, path: &str) {
        if let Ok(place) = place(None, path) {
            let _missing = Namespace::remove(self, &place, Removal::default().recursive(true));
        }
    }

    fn set_mark(&mut self, folder: &str, mark: Vec<u8>) -> Result<(), String> {
        self.set_attribute(&place(None, folder)?, STAGE_ATTRIBUTE, Some(mark)).map_err(say)
    }

    fn close(&mut self, hold: Option<HoldId>, keep_pins: bool) {
        let Some(id) = hold else { return };
        if !keep_pins {
            return self.drop_hold(id);
        }
        for folder in [COLLECTION, ATTEMPTS].iter().filter_map(|folder| place(hold, folder).ok()) {
            let _never_made = Namespace::remove(self, &folder, Removal::default().recursive(true));
        }
        let _gone_already = self.set_hold_expiry(id, Some(self.now() + self.settings().trash_for));
    }
}
