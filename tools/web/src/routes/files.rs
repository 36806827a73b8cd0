//! The handlers of the pages about folders, files and quotas.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use chunkmill_common::identity::Identity;
use chunkmill_dfs::{DfsPath, Place, Refusal};
use chunkmill_dfs_master::ActiveLeader;
use chunkmill_dfs_protocol::NamespaceQuery;
use chunkmill_dfs_state::{Member, Namespace, QuotaStatus};
use chunkmill_mapreduce_state::Cluster;
use serde::Deserialize;

use crate::MasterContext;
use crate::pages::{self, FolderSearch, PageResult, ROWS, notices};

const QUOTAS: NamespaceQuery = NamespaceQuery::Quotas { after: None };

#[derive(Deserialize)]
pub struct FileQuery {
    path: Option<String>,
    /// In a file, the first chunk.
    #[serde(default)]
    from: usize,
}

pub async fn files(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Query(FileQuery { path, from }): Query<FileQuery>,
    Query(search): Query<FolderSearch>,
) -> PageResult {
    let path = DfsPath::parse(path.as_deref().unwrap_or("/")).map_err(notices::not_found)?;
    let (leader, place, filter, cursor) = (context.leading()?, Place::from(&path), search.filter(), search.cursor());
    let query = NamespaceQuery::List { place: place.clone(), after: None };
    let list = move |namespace: &Namespace, _: &Member| match namespace.browse(&place, &filter, &cursor, ROWS) {
        Err(Refusal::NotAFolder(_)) => Ok(None),
        page => Ok(Some((page?, namespace.usage(&place)?))),
    };
    let Some((page, total)) = leader.read_as(&visitor, query, list).await?? else {
        return file(&leader, &visitor, path.into(), from).await;
    };
    let folder = path.clone();
    let limiting = move |namespace: &Namespace, member: &Member| {
        let earlier = namespace.quotas_for(member, None).take_while(|quota| quota.path <= folder);
        Ok(Vec::from_iter(earlier.filter(|quota| folder.starts_with(&quota.path))))
    };
    let quotas = leader.read_as(&visitor, QUOTAS, limiting).await??;
    pages::off_thread(move || pages::folder(&path, total, &quotas, &search, &page)).await
}

async fn file(leader: &ActiveLeader<Cluster>, visitor: &Identity, place: Place, from: usize) -> PageResult {
    let query = NamespaceQuery::Describe(place.clone());
    let file = leader.read_as(visitor, query, move |namespace, _| namespace.describe(&place)).await??;
    let chunks: Vec<_> = file.extents.iter().skip(from).take(ROWS).map(|extent| extent.chunk).collect();
    let holders = leader.holders(&chunks);
    pages::off_thread(move || pages::file(&file, from, &holders)).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QuotaQuery {
    q: String,
    from: usize,
}

pub async fn quotas(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Query(QuotaQuery { q, from }): Query<QuotaQuery>,
) -> PageResult {
    let part = q.to_lowercase();
    let matching = move |namespace: &Namespace, member: &Member| {
        let is_wanted = |quota: &QuotaStatus| quota.path.as_str().to_lowercase().contains(&part);
        // A quota may be on a folder that does not exist yet.
        let with_link =
            |quota: QuotaStatus| (namespace.stat(&(&quota.path).into()).is_ok_and(|it| it.is_folder()), quota);
        Ok(Vec::from_iter(namespace.quotas_for(member, None).filter(is_wanted).map(with_link)))
    };
    let quotas = context.leading()?.read_as(&visitor, QUOTAS, matching).await??;
    pages::off_thread(move || pages::quotas(&q, from, &quotas)).await
}
