//! `chunkmill s3 key`, `keys` and `remove-key`.

use chunkmill_common::units;
use chunkmill_dfs_client::Objects;
use chunkmill_dfs_state::s3::ObjectChange;
use chunkmill_s3::keys::issue;

use crate::cli::{Stdout, note, print_json, table};

pub async fn show_new(objects: &Objects, owner: Option<String>, json: bool) -> anyhow::Result<()> {
    let key = issue(objects, owner).await?;
    if json {
        return print_json(&key);
    }
    Stdout::line(format_args!("access key  {}\nsecret key  {}", key.access_key, key.secret_key))?;
    note(format_args!("For each client's settings: chunkmill s3 settings --key {}", key.access_key));
    Ok(())
}

pub async fn list(objects: &Objects, json: bool) -> anyhow::Result<()> {
    let keys = objects.access_keys().await?;
    let rows = keys.into_iter().map(|key| [key.id, key.owner, units::time(key.created)]);
    if json {
        let document =
            |[id, user, created]: [String; 3]| serde_json::json!({"access_key": id, "user": user, "created": created});
        return print_json(&Vec::from_iter(rows.map(document)));
    }
    if rows.len() == 0 {
        note("There are no access keys; issue one with \"chunkmill s3 key\"");
        return Ok(());
    }
    let heading = ["ACCESS KEY", "USER", "CREATED"].map(String::from);
    Ok(Stdout::line(table(b"<<<", std::iter::once(heading).chain(rows)))?)
}

pub async fn remove(objects: &Objects, id: String) -> anyhow::Result<()> {
    objects.change(ObjectChange::RemoveAccessKey(id.clone())).await?;
    Ok(Stdout::line(format_args!("The key {id} has been removed"))?)
}
