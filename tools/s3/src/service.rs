//! Takes a request from the connection to `s3s`, which checks its signature and parses it, and brings the answer back.

use std::sync::Arc;

use chunkmill_dfs_client::{ConnectionExt, Objects};
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::Extensions;
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::{S3Auth, SecretKey};
use s3s::route::S3Route;
use s3s::service::S3ServiceBuilder;
use s3s::{Body, HttpResponse, S3Error, S3Request, S3Response, S3Result, s3_error};

use crate::LOG_TARGET;
use crate::context::{Caller, Gateway, RequestContext};
use crate::error::ToS3Result;
use crate::headers::COPY_SOURCE;
use crate::naming::AnyFolder;
use crate::query::QueryParams;
use crate::upload_body::UploadBody;
use crate::validation::{operations, payload, signing};
use crate::{checksums, conditions};

impl Gateway {
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> HttpResponse {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let (awaits_continue, is_empty) =
            (request.headers().contains_key(header::EXPECT), request.body().is_end_stream());
        let mut response = self.serve(request).await.or_else(S3Error::to_http_response).unwrap_or_else(|_| {
            let mut response = HttpResponse::default();
            *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            response
        });
        if response.status() == StatusCode::OK && response.headers().contains_key(header::CONTENT_RANGE) {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        escape_carriage_returns(response.body_mut());
        unquote_attributes_etag(response.body_mut());
        let id = format!("{:016X}", fastrand::u64(..));
        add_request_id(&mut response, &id);
        // After an answer that no "100 Continue" came before, botocore misreads the next one on the same connection.
        if awaits_continue && (is_empty || !response.status().is_success()) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        tracing::debug!(target: LOG_TARGET, %id, %method, path, status = response.status().as_u16());
        response
    }

    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> S3Result<HttpResponse> {
        let (mut head, body) = request.into_parts();
        signing::check(&head.method, &head.uri, &head.headers)?;
        conditions::join_lists(&mut head.headers);
        let checksums = Arc::new(checksums::of_request(&head.uri, &head.headers)?);
        let (upload_body, body) = UploadBody::watch(body);
        let copy_source = head.headers.get(COPY_SOURCE).cloned();
        let context = RequestContext { gateway: self, upload_body, copy_source, checksums, caller: Arc::default() };
        let mut service = context.service();
        service.set_auth(context.clone());
        service.set_access(context.clone());
        service.set_route(OddlyNamedSource(context));
        pass(service, Request::from_parts(head, body)).await
    }
}

/// An XML parser reads a bare CR as LF, so a key that holds one, like macOS's `Icon\r`, would be listed as another.
/// Only XML is at hand as bytes; an object's content is a stream.
fn escape_carriage_returns(body: &mut Body) {
    if let Some(xml) = body.bytes().filter(|xml| xml.contains(&b'\r')) {
        *body = Vec::from_iter(xml.split(|&byte| byte == b'\r')).join(&b"&#13;"[..]).into();
    }
}

/// S3 writes an ETag without its quotes in the answer to GetObjectAttributes alone, and `s3s` always writes them.
fn unquote_attributes_etag(body: &mut Body) {
    let Some(xml) = body.bytes() else { return };
    if let Some(xml) = str::from_utf8(&xml).ok().filter(|xml| xml.ends_with("</GetObjectAttributesResponse>")) {
        *body = xml.replace("<ETag>\"", "<ETag>").replace("\"</ETag>", "</ETag>").into();
    }
}

/// Clients quote the id in their errors, by which the request can then be found in the gateway's log.
fn add_request_id(response: &mut HttpResponse, id: &str) {
    response.headers_mut().insert("x-amz-request-id", id.parse().expect("it is made of hexadecimal digits"));
    if let Some(start) = response.body().bytes().as_ref().and_then(|xml| xml.strip_suffix(b"</Error>")) {
        *response.body_mut() = [start, format!("<RequestId>{id}</RequestId></Error>").as_bytes()].concat().into();
    }
}

async fn pass(service: S3ServiceBuilder, request: Request<Body>) -> S3Result<HttpResponse> {
    service.build().call(request).await.map_err(|error| s3_error!(InternalError, "{error:?}"))
}

impl RequestContext {
    fn service(&self) -> S3ServiceBuilder {
        let mut service = S3ServiceBuilder::new(self.clone());
        service.set_config(self.gateway.config.clone());
        service.set_validation(AnyFolder);
        service
    }
}

#[async_trait::async_trait]
impl S3Auth for RequestContext {
    /// Nothing is cached, so a key that has been removed is refused at once.
    async fn get_secret_key(&self, access_key: &str) -> S3Result<SecretKey> {
        let gateway = &self.gateway.objects;
        let (key, secret) = gateway.secret(access_key).await.to_s3()?;
        let is_own = key.owner == gateway.0.masters().endpoint().identity().name;
        let objects = if is_own { gateway.clone() } else { Objects(gateway.0.acting_for(&key.owner)) };
        self.caller
            .set(Caller { name: key.owner, objects })
            .map_err(|_| s3_error!(AccessDenied, "the request names two keys"))?;
        Ok(secret.0.into())
    }
}

#[async_trait::async_trait]
impl S3Access for RequestContext {
    /// Comes after the signature has been checked, and before `s3s` reads an XML body whole.
    async fn check(&self, request: &mut S3AccessContext<'_>) -> S3Result<()> {
        request.credentials().ok_or_else(|| s3_error!(AccessDenied))?;
        let operation = request.s3_op().name();
        operations::check(operation, request.uri(), request.headers())?;
        let memory = payload::check(self, operation, request.headers()).await?;
        request.extensions_mut().insert(Arc::new(memory));
        Ok(())
    }
}

/// `s3s` applies Amazon's rules for bucket names to the source of a copy, and `/in` and `/My_Data` break them. So once
/// its signature has been checked, such a request goes through `s3s` again with a valid dummy source.
struct OddlyNamedSource(RequestContext);

#[async_trait::async_trait]
impl S3Route for OddlyNamedSource {
    fn is_match(&self, _: &Method, _: &Uri, headers: &HeaderMap, _: &mut Extensions) -> bool {
        let source = headers.get(COPY_SOURCE).and_then(|source| source.to_str().ok());
        source.is_some_and(|source| s3s::dto::CopySource::parse(source).is_err())
    }

    async fn check_access(&self, request: &mut S3Request<Body>) -> S3Result<()> {
        request.credentials.as_ref().ok_or_else(|| s3_error!(AccessDenied))?;
        let has_key = request.uri.path().splitn(3, '/').nth(2).is_some_and(|key| !key.is_empty());
        if request.method != Method::PUT || !has_key {
            return Err(s3_error!(InvalidRequest, "a copy is a PUT of an object"));
        }
        let query = QueryParams::of(&request.uri);
        let operation = query.get("uploadId").and(query.get("partNumber")).map_or("CopyObject", |_| "UploadPartCopy");
        operations::check(operation, &request.uri, &request.headers)?;
        payload::check(&self.0, operation, &request.headers).await.map(drop)
    }

    async fn call(&self, signed: S3Request<Body>) -> S3Result<S3Response<Body>> {
        let mut request = Request::new(signed.input);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (signed.method, without_signature(&signed.uri)?, signed.headers);
        request.headers_mut().remove(header::AUTHORIZATION);
        request.headers_mut().insert(COPY_SOURCE, HeaderValue::from_static("bucket/key"));
        let (head, body) = pass(self.0.service(), request).await?.into_parts();
        Ok(S3Response { status: Some(head.status), ..S3Response::with_headers(body, head.headers) })
    }
}

fn without_signature(uri: &Uri) -> S3Result<Uri> {
    let query = QueryParams::of(uri);
    let mut rest = form_urlencoded::Serializer::new(String::new());
    rest.extend_pairs(query.pairs().filter(|(name, _)| *name != "X-Amz-Signature"));
    format!("{}?{}", uri.path(), rest.finish()).parse().map_err(|_| s3_error!(InvalidURI))
}
