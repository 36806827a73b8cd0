//! `chunkmill s3 settings`: what each S3 client must be told in order to use a gateway.

use chunkmill_dfs_client::Objects;
use chunkmill_s3::keys::{self, KeyPair};
use clap::ValueEnum;
use hyper::Uri;

use crate::cli::{Stdout, note};

#[derive(clap::Args)]
pub struct SettingsArgs {
    /// [default: all of them]
    client: Option<S3Client>,
    /// The gateway's address, as clients reach it
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:9000", value_parser = GatewayUrl::parse)]
    endpoint: GatewayUrl,
    /// [default: your latest, or a new one if you have none]
    #[arg(long, value_name = "ACCESS_KEY")]
    key: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum S3Client {
    Aws,
    Rclone,
    Duckdb,
    Boto3,
    Pandas,
    Polars,
    Pyarrow,
    Spark,
}

#[derive(Clone)]
struct GatewayUrl {
    is_secure: bool,
    authority: String,
}

impl GatewayUrl {
    fn parse(text: &str) -> Result<Self, String> {
        let is_plain = |authority: &str| authority.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
        let endpoint =
            text.parse::<Uri>().ok().filter(|url| url.path() == "/" && url.query().is_none()).and_then(|url| {
                let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
                Some(Self { is_secure: scheme == "https", authority: url.authority()?.to_string() })
            });
        let endpoint = endpoint.filter(|endpoint| is_plain(&endpoint.authority));
        endpoint.ok_or_else(|| "write a URL with no path, such as https://gateway.example:9000".to_owned())
    }
}

pub async fn show(objects: &Objects, SettingsArgs { client, endpoint, key }: SettingsArgs) -> anyhow::Result<()> {
    let key = credentials(objects, key).await?;
    let clients = client.as_ref().map_or(S3Client::value_variants(), std::slice::from_ref);
    Ok(Stdout::line(Vec::from_iter(clients.iter().map(|client| client.settings(&endpoint, &key))).join("\n\n"))?)
}

async fn credentials(objects: &Objects, mut id: Option<String>) -> anyhow::Result<KeyPair> {
    if id.is_none() {
        id = keys::latest_own(objects).await?;
    }
    let Some(id) = id else {
        let key = keys::issue(objects, None).await?;
        note(format_args!("You had no access key, so {} has been issued", key.access_key));
        return Ok(key);
    };
    Ok(keys::look_up(objects, id).await?)
}

impl S3Client {
    fn settings(self, endpoint: &GatewayUrl, key: &KeyPair) -> String {
        let (GatewayUrl { is_secure, authority }, KeyPair { access_key, secret_key }) = (endpoint, key);
        let url = format!("{}://{authority}", if *is_secure { "https" } else { "http" });
        let is_plain = !is_secure;
        match self {
            Self::Aws => format!(
                "# aws: run this in your shell. Before 2.13, also give each command --endpoint-url \"$AWS_ENDPOINT_URL\"
export AWS_ENDPOINT_URL='{url}' AWS_DEFAULT_REGION=us-east-1
export AWS_ACCESS_KEY_ID={access_key} AWS_SECRET_ACCESS_KEY={secret_key}"
            ),
            Self::Rclone => format!(
                "# rclone: add this to the file that \"rclone config file\" names
[chunkmill]
type = s3
provider = Other
endpoint = {url}
region = us-east-1
access_key_id = {access_key}
secret_access_key = {secret_key}
list_version = 2
list_url_encode = true"
            ),
            Self::Duckdb => format!(
                "-- DuckDB
CREATE SECRET chunkmill (
    TYPE s3, ENDPOINT '{authority}', USE_SSL {is_secure}, URL_STYLE 'path', REGION 'us-east-1',
    KEY_ID '{access_key}', SECRET '{secret_key}'
);"
            ),
            Self::Boto3 => format!(
                r#"# boto3
import boto3, botocore.config
s3 = boto3.client(
    "s3", endpoint_url="{url}", region_name="us-east-1",
    aws_access_key_id="{access_key}", aws_secret_access_key="{secret_key}",
    config=botocore.config.Config(signature_version="s3v4", s3={{"addressing_style": "path"}}),
)"#
            ),
            Self::Pandas => format!(
                r#"# pandas, with s3fs: pass this as storage_options
storage_options = {{
    "endpoint_url": "{url}", "client_kwargs": {{"region_name": "us-east-1"}},
    "key": "{access_key}", "secret": "{secret_key}",
}}"#
            ),
            Self::Polars => format!(
                r#"# Polars: pass this as storage_options
storage_options = {{
    "aws_endpoint_url": "{url}", "aws_region": "us-east-1", "aws_allow_http": "{is_plain}",
    "aws_access_key_id": "{access_key}", "aws_secret_access_key": "{secret_key}",
}}"#
            ),
            Self::Pyarrow => format!(
                r#"# pyarrow: pass this as filesystem
import pyarrow.fs
filesystem = pyarrow.fs.S3FileSystem(
    endpoint_override="{url}", region="us-east-1",
    access_key="{access_key}", secret_key="{secret_key}",
)"#
            ),
            Self::Spark => format!(
                "# Spark, for s3a:// paths: add this to spark-defaults.conf. It is untested.
spark.hadoop.fs.s3a.endpoint {url}
spark.hadoop.fs.s3a.endpoint.region us-east-1
spark.hadoop.fs.s3a.path.style.access true
spark.hadoop.fs.s3a.access.key {access_key}
spark.hadoop.fs.s3a.secret.key {secret_key}"
            ),
        }
    }
}
