//! The DFS's namespace as the tree in which a cluster's jobs find their input and publish their output.

use chunkmill_dfs::master::Namespace;
use chunkmill_dfs::{EntryKind, Hidden, HoldId, IfExists, Refusal, Removal};
use chunkmill_job::protocol::Piece;

use super::access;
use super::layout::{self, Extents, Sources};
use super::record::JobRecord;
use super::splits::InputFile;
use super::tree::{Pin, SUCCESS_FILE, Tree, Workspace};
use crate::hold::{ATTEMPTS, COLLECTION, attempt_place, collected, input_pin, place, shipment_pin};
use crate::link::InputPiece;

const STAGE_ATTRIBUTE: &str = "pipeline-stage";

/// The extents of a job's pinned files, unless they are gone.
pub fn sources(namespace: &Namespace, record: &JobRecord) -> Option<Sources> {
    let extents = |pin: &str| -> Option<(u64, Extents)> {
        let file = namespace.describe(&place(record.hold, pin).ok()?).ok()?;
        Some((file.length, file.extents_with_offsets().map(|(offset, &extent)| (offset, extent)).collect()))
    };
    let shipped = record.inputs.shipped.iter().enumerate().map(|(index, file)| {
        let pin = shipment_pin(index);
        let (bytes, extents) = extents(&pin)?;
        let piece = Piece { path: file.path.clone(), file_bytes: bytes, start: 0, end: bytes };
        Some(InputPiece { piece, pinned: Some(layout::pinned(pin, &extents)) })
    });
    let inputs = (0..record.inputs.files.len()).map(|index| Some(extents(&input_pin(index))?.1));
    Some(Sources {
        inputs: inputs.collect::<Option<_>>()?,
        shipped: shipped.collect::<Option<_>>()?,
        ..Sources::default()
    })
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
        let _gone_already = self.set_hold_expiry(id, Some(self.uptime() + self.settings().trash_for));
    }
}
