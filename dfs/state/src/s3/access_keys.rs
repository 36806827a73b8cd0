//! The keys with which S3 clients sign. A key has no rights of its own: it stands for its owner.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher, DigestedMap, PagedMap};
use serde::{Deserialize, Serialize};

use super::principal::Principal;
use super::types::{AccessKey, ListPage, PAGE_LIMIT, SecretAccessKey};
use crate::{BadRequest, Member, MemberTable, ObjectRefusal, Refusal, Timestamp, abbreviate};

/// The longest id, and the longest secret.
const MAX_BYTES: usize = 128;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AccessKeys {
    by_id: PagedMap<String, (AccessKey, SecretAccessKey)>,
    by_owner: DigestedMap<(String, String), ()>,
}

impl Digest for AccessKeys {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.by_owner.feed(hasher);
    }
}

impl AccessKeys {
    pub fn contains(&self, id: &str) -> bool {
        self.by_id.get(&id.to_owned()).is_some()
    }

    pub fn remove_all_of(&mut self, owner: &str) {
        let ids: Vec<String> = self.ids_of(owner).cloned().collect();
        ids.iter().for_each(|id| self.remove(id));
    }

    pub fn take_secrets(&mut self) -> BTreeMap<String, SecretAccessKey> {
        let ids = Vec::from_iter(self.by_id.iter().map(|(id, _)| id.clone()));
        let take = |id: String| {
            let (_, secret) = self.by_id.get_mut(&id)?;
            Some((id, SecretAccessKey(core::mem::take(&mut secret.0))))
        };
        ids.into_iter().filter_map(take).collect()
    }

    /// Puts the secrets back. The keys that get no secret are removed, and returned.
    pub fn put_secrets(&mut self, mut secrets: BTreeMap<String, SecretAccessKey>) -> Vec<AccessKey> {
        let mut lost = Vec::new();
        for key in Vec::from_iter(self.by_id.iter().map(|(_, (key, _))| key.clone())) {
            if let Some(secret) = secrets.remove(&key.id) {
                self.by_id.insert(key.id.clone(), (key, secret));
            } else {
                self.remove(&key.id);
                lost.push(key);
            }
        }
        lost
    }

    fn ids_of(&self, owner: &str) -> impl Iterator<Item = &String> {
        let from_first = self.by_owner.iter_from(&(owner.to_owned(), String::new()));
        from_first.take_while(move |((name, _), ())| name == owner).map(|((_, id), ())| id)
    }

    fn remove(&mut self, id: &String) {
        if let Some((key, _)) = self.by_id.remove(id) {
            self.by_owner.remove(&(key.owner, key.id));
        }
    }

    pub(super) fn add(
        &mut self,
        members: &MemberTable,
        now: Timestamp,
        who: &Principal,
        id: String,
        secret: SecretAccessKey,
        owner: Option<String>,
    ) -> Result<(), Refusal> {
        let owner = owner.unwrap_or_else(|| who.0.name.clone());
        if !who.speaks_for(&owner) {
            return Err(Refusal::NotAllowed);
        }
        Principal::named(members, &owner)?;
        let is_plain = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_plain || id.len().max(secret.0.len()) > MAX_BYTES || self.by_id.get(&id).is_some() {
            return Err(BadRequest::AccessKey.into());
        }
        if self.ids_of(&owner).count() >= Member::MAX_ACCESS_KEYS {
            return Err(ObjectRefusal::TooManyAccessKeys(owner).into());
        }
        self.by_owner.insert((owner.clone(), id.clone()), ());
        self.by_id.insert(id.clone(), (AccessKey { id, owner, created: now }, secret));
        Ok(())
    }

    pub(super) fn remove_as(&mut self, who: &Principal, id: &String) -> Result<(), Refusal> {
        self.get(who, id)?;
        self.remove(id);
        Ok(())
    }

    /// Another member's key is refused as if there were none.
    pub(super) fn get(&self, who: &Principal, id: &String) -> Result<(AccessKey, SecretAccessKey), Refusal> {
        let found = self.by_id.get(id).filter(|(key, _)| who.speaks_for(&key.owner));
        Ok(found.cloned().ok_or_else(|| ObjectRefusal::NoSuchAccessKey(abbreviate(id)))?)
    }

    /// Lists keys in order of owner. An administrator sees all of them, and others only their own.
    pub(super) fn list(&self, who: &Principal, after: Option<&AccessKey>) -> ListPage<AccessKey> {
        let start = (if who.is_admin() { String::new() } else { who.0.name.clone() }, String::new());
        let cursor = after.map(|key| (key.owner.clone(), key.id.clone())).max(Some(start));
        let shown = self.by_owner.iter_after(cursor.as_ref()).take_while(|((owner, _), ())| who.speaks_for(owner));
        ListPage::first(PAGE_LIMIT, shown.filter_map(|((_, id), ())| Some(self.by_id.get(id)?.0.clone())))
    }
}
