//! One bucket, reached with a submitter's credentials and no others.

use std::error::Error;
use std::sync::Arc;

use chunkmill_mapreduce_protocol::outside::{Access, Object, OutsideError, S3_SCHEME, S3Endpoint};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, GetOptions, ObjectStore, PutOptions, PutPayload, RetryConfig, StaticCredentialProvider,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::http::{RequestError, RetryingClient};
use crate::Outcome;

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub(super) const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
/// The metadata that says which job wrote an object, or of which content it is a copy.
const ORIGIN: &str = "chunkmill-origin";

#[derive(Clone)]
pub struct Bucket {
    pub(super) name: String,
    pub(super) store: AmazonS3,
    client: RetryingClient,
    endpoint: Arc<S3Endpoint>,
    credential: Arc<AwsCredential>,
}

pub(super) fn origin_metadata(origin: &str) -> Attributes {
    Attributes::from_iter([(Attribute::Metadata(ORIGIN.into()), origin.to_owned())])
}

/// An ETag without its quotes, which some servers leave out in listings.
pub(super) fn version_of(e_tag: Option<&str>) -> String {
    e_tag.unwrap_or_default().trim_matches('"').to_owned()
}

/// An object that was written while its bucket kept no versions has the id `null`.
pub(super) fn version_id_of(id: Option<&str>) -> Option<String> {
    id.filter(|id| !matches!(*id, "" | "null")).map(str::to_owned)
}

/// The text of an element's child.
pub(super) fn child<'a>(element: roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
    element.children().find(|child| child.has_tag_name(name))?.text()
}

impl Bucket {
    pub fn new(name: &str, endpoint: &S3Endpoint, access: &Access, client: RetryingClient) -> Outcome<Self> {
        let (key_id, secret_key, token) = match access.credentials.clone() {
            _ if endpoint.is_anonymous => Default::default(),
            Some(keys) => (keys.key_id, keys.secret_key, keys.session_token),
            None => return Err(OutsideError::CredentialsLost),
        };
        let is_header = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
        if ![&key_id, &endpoint.region].into_iter().chain(&token).all(is_header) {
            return Err(OutsideError::Refused("the S3 key's id or the session token holds a blank; check them".into()));
        }
        let credential =
            || AwsCredential { key_id: key_id.clone(), secret_key: secret_key.clone(), token: token.clone() };
        // With credentials given, even empty ones, the library looks for none on this machine or at a metadata address.
        let store = AmazonS3Builder::new()
            .with_credentials(Arc::new(StaticCredentialProvider::new(credential())))
            .with_skip_signature(endpoint.is_anonymous)
            .with_endpoint(&endpoint.url)
            .with_region(&endpoint.region)
            .with_bucket_name(name)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_http_connector(client.clone())
            .build()
            .map_err(|error| OutsideError::Refused(format!("cannot use {S3_SCHEME}{name}: {error}")))?;
        Ok(Self {
            name: name.to_owned(),
            store,
            client,
            endpoint: endpoint.clone().into(),
            credential: credential().into(),
        })
    }

    pub(super) fn uri(&self, key: &str) -> String {
        format!("{S3_SCHEME}{}/{key}", self.name)
    }

    pub(super) fn path(&self, key: &str) -> Outcome<Path> {
        Path::parse(key).ok().filter(|path| !key.is_empty() && path.as_ref() == key).ok_or_else(|| {
            let uri = self.uri(key);
            OutsideError::Refused(format!(
                "cannot use {uri:?}: it has a control character, or an empty name, . or .. in it; rename it"
            ))
        })
    }

    pub(super) fn failure(&self, action: &str, key: &str, error: &(dyn Error + 'static)) -> OutsideError {
        let (error, AwsCredential { key_id, secret_key, token }) = (RequestError::within(error), &*self.credential);
        let cause = error.without(token.iter().chain([secret_key, key_id]));
        let message = format!("cannot {action} {}: {cause}", self.uri(key));
        if error.is_transient { OutsideError::Unavailable(message) } else { OutsideError::Refused(message) }
    }

    /// Makes a request that `object_store` does not offer, and returns the answer's text.
    pub(super) async fn request(
        &self,
        (method, key): (Method, &str),
        query: &[(&str, &str)],
        headers: &[(&'static str, String)],
    ) -> Result<String, RequestError> {
        let unfit = |message: String| RequestError { status: 0, is_transient: false, message };
        let query = query.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, IN_QUERY)));
        let mut url = format!("{}/{}", self.endpoint.url, self.name);
        url.extend((!key.is_empty()).then(|| format!("/{}", utf8_percent_encode(key, IN_PATH))));
        url.extend(query.enumerate().map(|(index, pair)| format!("{}{pair}", if index == 0 { '?' } else { '&' })));
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.parse().map_err(|_| unfit("the request is no valid URL".into()))?;
        *request.method_mut() = method;
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().map_err(|_| unfit(format!("{name} is not valid")))?);
        }
        if !self.endpoint.is_anonymous {
            let authorizer = AwsAuthorizer::new(&self.credential, "s3", &self.endpoint.region);
            authorizer.try_authorize(&mut request, None).map_err(|error| unfit(error.to_string()))?;
        }
        let body =
            self.client.send(request).await?.into_body().bytes().await.map_err(|it| RequestError::within(&it))?;
        Ok(String::from_utf8_lossy(body.trim_ascii_start()).into_owned())
    }

    /// The object, if there is one, with the origin that it was written with.
    pub async fn head(&self, key: &str) -> Outcome<Option<(Object, Option<String>)>> {
        let Ok(path) = self.path(key) else { return Ok(None) };
        match self.store.get_opts(&path, GetOptions { head: true, ..GetOptions::default() }).await {
            Ok(found) => {
                let (bytes, version) = (found.meta.size, version_of(found.meta.e_tag.as_deref()));
                let origin = found.attributes.get(&Attribute::Metadata(ORIGIN.into())).map(|it| it.to_string());
                let version_id = version_id_of(found.meta.version.as_deref());
                Ok(Some((Object { path: self.uri(key), bytes, version, version_id, ..Object::default() }, origin)))
            }
            Err(error) if RequestError::within(&error).status == 404 => Ok(None),
            Err(error) => Err(self.failure("read", key, &error)),
        }
    }

    pub async fn put(&self, key: &str, bytes: PutPayload, origin: Option<&str>) -> Outcome<()> {
        let options =
            PutOptions { attributes: origin.map(origin_metadata).unwrap_or_default(), ..PutOptions::default() };
        self.store
            .put_opts(&self.path(key)?, bytes, options)
            .await
            .map(drop)
            .map_err(|it| self.failure("write", key, &it))
    }

    /// A key that ends in a slash marks a folder, and is removed after the others.
    pub async fn remove(&self, keys: &[&str]) -> Outcome<()> {
        let (markers, objects): (Vec<&str>, Vec<&str>) = keys.iter().partition(|key| key.ends_with('/'));
        let paths = objects.iter().map(|key| self.path(key)).collect::<Outcome<Vec<_>>>()?;
        let removed = self.store.delete_stream(stream::iter(paths.into_iter().map(Ok)).boxed()).try_collect::<Vec<_>>();
        removed.await.map_err(|error| self.failure("remove", objects.first().unwrap_or(&""), &error))?;
        for marker in markers {
            self.path(&marker[..marker.len() - 1])?;
            match self.request((Method::DELETE, marker), &[], &[]).await {
                Err(error) if error.status != 404 => return Err(self.failure("remove", marker, &error)),
                _ => {}
            }
        }
        Ok(())
    }
}
