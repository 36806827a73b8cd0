//! Which submissions version 1 turned into jobs, and with what plan.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_dfs_state::{DfsPath, DfsState, EntryKind, HoldId, IfExists, Member, Namespace};
use chunkmill_state::identity::Role;
use chunkmill_state::{Context, PagedList};

use super::keys::{self, Mark, files_under};
use super::spec::{Origin, Spec};
use super::{RELEASE, old_place, patterns, splits};
use crate::hold::{Pin, place};
use crate::ids::JobId;
use crate::{
    Cluster, Inputs, JobFile, JobLimits, JobPlan, JobTable, OutputCommitter, PlannedJob, PublishMode, is_within,
};

const MAX_RUNNING_JOBS: usize = 1000;

pub fn submit(
    Cluster { dfs, jobs, .. }: &mut Cluster,
    context: Context,
    owner: String,
    spec: &Spec,
    json: String,
    uploads: Option<HoldId>,
) -> Option<JobId> {
    let namespace = dfs.namespace();
    let (options, settings) = (&spec.options, *dfs.settings());
    jobs.check_claims(&options.output)
        .ok()
        .filter(|()| jobs.running.len() < MAX_RUNNING_JOBS)
        .filter(|()| may_run(dfs, &owner, spec, &PagedList::default()))?;
    let inputs = find_inputs(dfs, &owner, spec).filter(|inputs| !is_unchanged(namespace, spec, inputs))?;
    let split_bytes = options.split_bytes.unwrap_or(settings.chunk_size.into()).max(1);
    check_output(namespace, spec, &inputs).filter(|_| splits::are_few_enough(&inputs.files, spec, split_bytes))?;

    let (chosen, fresh) =
        (options.reducers.or(spec.description.default_reducers), splits::default_reducers(&inputs.files));
    let (earlier, lineage) = options.incremental.then(|| keys::lineage(&jobs.lineages, &owner, spec, &inputs)).unzip();
    let fits = |reducers| chosen.map_or(reducers < fresh * 8 && fresh < reducers * 8, |chosen| reducers == chosen);
    let earlier = earlier.flatten().filter(|earlier| fits(earlier.reducers));
    let reducers = earlier.map_or(chosen.unwrap_or(fresh), |earlier| earlier.reducers);
    let samples = spec.description.ranged && reducers > 1 && inputs.files.iter().any(|file| file.bytes > 0);
    let boundaries = earlier.map(|earlier| earlier.boundaries.clone()).or((!samples).then(Vec::new));
    let room = options.memory_limit_bytes.map_or(u64::MAX, |limit| (limit / 2).max(1 << 20));
    let memory_bytes = options.task_memory_bytes.unwrap_or(settings.task_memory.min(room));
    let plan = JobPlan {
        lineage: lineage.filter(|_| reducers > 0),
        ..plan(owner, spec, json, split_bytes, memory_bytes, reducers)
    };

    // Version 1 refused a job with too many maps before it pinned anything, so the job is first planned
    // in a scratch table.
    let (id, mut trial) = (jobs.next_id(context), JobTable::default());
    let job = PlannedJob {
        inputs: inputs.count(),
        seen: namespace.inspect_output(&options.output),
        plan,
        release: RELEASE.to_owned(),
        boundaries,
    };
    trial.admit(context, id, job, None, inputs);
    let mut record = Arc::unwrap_or_clone(trial.jobs.remove(&id)?);
    splits::conclude_plan(&mut record).then_some(())?;
    record.hold = Some(pin(&mut dfs.namespace_mut(), &record.plan.owner, &record.inputs, uploads)?);
    jobs.last_number = id.number;
    jobs.running.insert(id);
    jobs.jobs.insert(id, Arc::new(record));
    Some(id)
}

pub fn plan(owner: String, spec: &Spec, json: String, split_bytes: u64, memory_bytes: u64, reducers: u32) -> JobPlan {
    let Spec { options, description, .. } = spec;
    let (name, output) = (options.name.as_ref().unwrap_or(&description.name).clone(), options.output.clone());
    let limits = JobLimits { bad_records: options.skip_bad_records, bad_files: options.skip_bad_files, counters: 1000 };
    JobPlan {
        owner,
        name,
        output,
        spec: json,
        split_bytes,
        memory_bytes,
        reducers,
        limits,
        lineage: None,
        warnings: Vec::new(),
    }
}

fn pin(namespace: &mut Namespace, owner: &str, inputs: &Inputs, uploads: Option<HoldId>) -> Option<HoldId> {
    let hold = namespace.create_hold(owner, None);
    let mut pins =
        (0..).map(Pin::Input).zip(inputs.files.iter()).chain((0..).map(Pin::Shipped).zip(inputs.shipped.iter()));
    let pinned = pins.try_for_each(|(pin, JobFile { path, .. })| {
        let source = place(uploads.filter(|_| !path.starts_with('/')), path).ok()?;
        namespace.copy_file(&source, &old_place(pin, Some(hold)), IfExists::Refuse).ok()
    });
    if pinned.is_none() {
        namespace.drop_hold(hold);
    }
    pinned.map(|()| hold)
}

fn may_read(member: &Member, path: &DfsPath) -> bool {
    member.is_admin() || member.grants.may_read(path)
}

pub fn may_run(dfs: &DfsState, owner: &str, spec: &Spec, roots: &PagedList<String>) -> bool {
    let Some(member) = dfs.members().get(owner) else { return true };
    let is_in_sight = |pattern: &String| {
        let outright: String = pattern.split_inclusive('/').take_while(|name| !patterns::is_pattern(name)).collect();
        DfsPath::parse(&outright).ok().is_none_or(|top| {
            top.is_root() || may_read(member, &top) || member.grants.prefixes().any(|prefix| prefix.starts_with(&top))
        })
    };
    let stored =
        spec.shipments.iter().filter_map(|it| if let Origin::Stored { path } = &it.origin { Some(path) } else { None });
    !member.revoked
        && member.role != Role::Node
        && spec.options.inputs.iter().all(is_in_sight)
        && DfsPath::parse(&spec.options.output).is_ok_and(|path| member.is_admin() || member.grants.may_write(&path))
        && stored.chain(roots.iter()).all(|path| DfsPath::parse(path).is_ok_and(|path| may_read(member, &path)))
}

fn find_inputs(dfs: &DfsState, owner: &str, spec: &Spec) -> Option<Inputs> {
    let namespace = dfs.namespace();
    let (member, mut inputs, mut files) = (dfs.members().get(owner), Inputs::default(), Vec::new());
    for pattern in &spec.options.inputs {
        let top = if patterns::is_pattern(pattern) { DfsPath::root() } else { DfsPath::parse(pattern).ok()? };
        let limited = member.filter(|member| !may_read(member, &top));
        let view = limited.map(|member| namespace.seen_by(&member.grants));
        for root in patterns::glob(view.as_ref().unwrap_or(namespace), pattern)? {
            let is_visible_folder = |name: &str| {
                !patterns::is_hidden(name)
                    && patterns::kind(namespace, root.child(name).as_str()) == Some(EntryKind::Folder)
            };
            let is_nested = spec.options.flat_inputs && namespace.names(&(&root).into(), "").any(is_visible_folder);
            files.extend(files_under(namespace, root.as_str())?);
            if is_nested || files.len() > 1_000_000 || limited.is_some_and(|member| !may_read(member, &root)) {
                return None;
            }
            inputs.roots.push(root.to_string());
        }
    }
    let mut seen = BTreeSet::new();
    inputs.files.extend(files.into_iter().filter(|file| spec.options.repeat_inputs || seen.insert(file.path.clone())));
    for shipment in &spec.shipments {
        inputs.shipped.push(match &shipment.origin {
            Origin::Upload { file_name } => {
                JobFile { path: file_name.clone(), stamp: keys::hash(file_name), ..JobFile::default() }
            }
            Origin::Stored { path } if patterns::kind(namespace, path) == Some(EntryKind::Folder) => return None,
            Origin::Stored { path } => files_under(namespace, path)?.pop()?,
        });
    }
    Some(inputs)
}

fn is_unchanged(namespace: &Namespace, spec: &Spec, inputs: &Inputs) -> bool {
    let (output, stage) = (&spec.options.output, spec.options.stage.as_ref().filter(|stage| !stage.force));
    stage.zip(Mark::on(namespace, output)).is_some_and(|(stage, mark)| {
        mark.stage == stage.name
            && mark.key == keys::stage_key(spec, inputs)
            && Some(mark.output) == keys::output_key(namespace, output)
    })
}

/// `Create` or `Replace`, if the job may write its output.
pub fn check_output(namespace: &Namespace, Spec { options, .. }: &Spec, inputs: &Inputs) -> Option<PublishMode> {
    namespace.check_parents(&options.output).ok()?;
    let seen = namespace.inspect_output(&options.output);
    let Some(kind) = seen.kind else { return Some(PublishMode::Create) };
    let is_own = options.stage.as_ref().zip(Mark::on(namespace, &options.output));
    let is_own =
        is_own.is_some_and(|(stage, mark)| !mark.merged && mark.pipeline == stage.pipeline && mark.stage == stage.name);
    let files = inputs.files.iter().chain(inputs.stored_shipped_files().map(|(_, file)| file));
    let is_read = inputs.roots.iter().chain(files.map(|file| &file.path)).any(|path| is_within(path, &options.output));
    let may_replace = is_own || options.overwrite && (seen.is_finished || seen.is_empty);
    (kind == EntryKind::Folder && may_replace && !is_read).then_some(PublishMode::Replace)
}
