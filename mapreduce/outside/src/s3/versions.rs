//! Finds the version ids of listed objects, which an ordinary listing lacks.

use std::collections::HashMap;

use chunkmill_mapreduce_protocol::outside::Object;
use reqwest::Method;

use super::bucket::{Bucket, child, version_id_of, version_of};
use super::listing::decoded_key;
use crate::Outcome;

/// Old versions are listed too, and there may be any number. This bounds the requests for one page of objects.
const MAX_PAGES: usize = 20;

impl Bucket {
    /// `objects` is a page of the listing of `prefix`. An object gets no id if the bucket keeps no versions or does not
    /// show them to these credentials. Its ETag still pins it.
    pub async fn add_version_ids(&self, prefix: &str, objects: &mut [Object]) -> Outcome<()> {
        let start = self.uri("").len();
        let Some((first, last)) = objects.first().zip(objects.last()) else { return Ok(()) };
        let (mut before_first, last) = (first.path[start..].to_owned(), last.path[start..].to_owned());
        before_first.pop();
        let setting = self.ask_if_offered(prefix, &[("versioning", "")]).await?;
        if !roxmltree::Document::parse(&setting).is_ok_and(|it| child(it.root_element(), "Status") == Some("Enabled")) {
            return Ok(());
        }
        let mut by_key = HashMap::<_, _>::from_iter(objects.iter_mut().map(|it| (it.path[start..].to_owned(), it)));
        let mut after = (before_first, String::new());
        for _ in 0..MAX_PAGES {
            let mut query = vec![("encoding-type", "url"), ("prefix", prefix), ("versions", "")];
            let markers = [("key-marker", &after.0[..]), ("version-id-marker", &after.1)];
            query.extend(markers.into_iter().filter(|(_, marker)| !marker.is_empty()));
            let page = self.ask_if_offered(prefix, &query).await?;
            let Ok(document) = roxmltree::Document::parse(&page) else { break };
            let root = document.root_element();
            for entry in
                root.children().filter(|it| it.has_tag_name("Version") && child(*it, "IsLatest") == Some("true"))
            {
                let object = child(entry, "Key").and_then(|key| by_key.get_mut(&decoded_key(root, key)));
                if let Some(object) = object.filter(|object| object.version == version_of(child(entry, "ETag"))) {
                    object.version_id = version_id_of(child(entry, "VersionId"));
                }
            }
            let next = child(root, "NextKeyMarker").filter(|_| child(root, "IsTruncated") == Some("true"));
            let Some(key) = next.map(|key| decoded_key(root, key)).filter(|key| *key <= last) else { break };
            after = (key, child(root, "NextVersionIdMarker").unwrap_or_default().to_owned());
        }
        Ok(())
    }

    /// The answer is empty if the server refuses the question.
    async fn ask_if_offered(&self, prefix: &str, query: &[(&str, &str)]) -> Outcome<String> {
        match self.request((Method::GET, ""), query, &[]).await {
            Err(error) if error.is_transient => Err(self.failure("list the versions in", prefix, &error)),
            answer => Ok(answer.unwrap_or_default()),
        }
    }
}
