//! The HTTP client under every S3 request. It uses no proxy and follows no redirect, so that it reaches only the
//! endpoint that was allowed. It retries, and it keeps only the code and the message of a server's error.

use std::error::Error;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::outside::S3Endpoint;
use futures_util::TryStreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::header::RANGE;

use super::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence of a server. Completing or copying a large upload takes it a while.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_FOR: Duration = Duration::from_secs(60);
/// An endpoint that takes no connection is more likely mistyped than busy.
const RETRY_CONNECTING_FOR: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_MESSAGE_BYTES: usize = 300;

/// Why a request failed for good.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// Zero if there was no answer.
    pub status: u16,
    pub is_transient: bool,
    pub message: String,
}

impl RequestError {
    /// The one that another error wraps, or else that error's text.
    pub fn within(error: &(dyn Error + 'static)) -> Self {
        let found = causes(error).find_map(|cause| cause.downcast_ref::<Self>()).cloned();
        found.unwrap_or_else(|| Self { status: 0, is_transient: true, message: innermost(error) })
    }

    /// A whole error body may repeat the request, with the key's id and the session token.
    fn of_answer(status: u16, body: &[u8]) -> Self {
        let document = str::from_utf8(body).ok().and_then(|text| roxmltree::Document::parse(text).ok());
        let field = |name| Some(document.as_ref()?.descendants().find(|it| it.has_tag_name(name))?.text()?.to_owned());
        let (code, told) = (field("Code").unwrap_or_default(), field("Message").unwrap_or_default());
        let hint = match status {
            300..=399 => "; redirects are not followed, so check AWS_REGION and the endpoint",
            401 | 403 => "; check the credentials and their rights",
            _ => "",
        };
        let said =
            Vec::from_iter([status.to_string(), code.clone(), told].into_iter().filter(|it| !it.is_empty())).join(" ");
        let is_transient = matches!(status, 408 | 429 | 500 | 502..600)
            || matches!(&*code, "RequestTimeout" | "SlowDown" | "InternalError" | "OperationAborted");
        Self { status, is_transient, message: format!("the server answered {}{hint}", said.trim_end_matches('.')) }
    }

    /// The message without these secrets, on one short line.
    pub fn without<'a>(&self, secrets: impl Iterator<Item = &'a String>) -> String {
        let message =
            secrets.filter(|it| it.len() > 3).fold(self.message.clone(), |text, it| text.replace(it, "[hidden]"));
        message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].replace(char::is_control, " ")
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn innermost(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// Pauses that double, with jitter.
pub struct Backoff {
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub fn new() -> Self {
        Self { first_failure: None, pause: FIRST_PAUSE }
    }

    /// Waits before another try. Returns false if it is time to give up.
    pub async fn wait(&mut self) -> bool {
        self.wait_within(RETRY_FOR).await
    }

    async fn wait_within(&mut self, limit: Duration) -> bool {
        if self.first_failure.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        true
    }
}

/// A pool of connections to one endpoint. Clones share it.
#[derive(Clone, Debug)]
pub struct RetryingClient(reqwest::Client);

impl RetryingClient {
    pub fn new(endpoint: &S3Endpoint) -> Result<Self, String> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("chunkmill/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // Parallel reads need connections of their own.
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .pool_idle_timeout(Duration::from_secs(15));
        let builder = match &endpoint.ca_bundle {
            Some(pem) => builder.tls_backend_preconfigured(tls::trusting(pem).map_err(|error| innermost(&*error))?),
            // The system's certificates take a while to load.
            None if endpoint.url.starts_with("http:") => builder.tls_certs_only([]),
            None => builder,
        };
        builder.build().map(Self).map_err(|error| innermost(&error))
    }

    /// The body of a ranged read is left to the caller, which can resume it. Any other has arrived whole.
    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse, RequestError> {
        let mut backoff = Backoff::new();
        loop {
            let (error, limit) = match self.send_once(request.clone()).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) => (error, RETRY_FOR),
                Err(error) => {
                    let is_unsent = matches!(error.kind(), HttpErrorKind::Connect | HttpErrorKind::InvalidRequest);
                    let url = request.uri().authority().map(ToString::to_string).unwrap_or_default();
                    let message = format!("the connection to {url} failed: {}", innermost(&error));
                    if message.contains("invalid peer certificate") {
                        let message = format!("{message}; check the endpoint's name, and AWS_CA_BUNDLE");
                        return Err(RequestError { status: 0, is_transient: false, message });
                    }
                    let limit = if is_unsent { RETRY_CONNECTING_FOR } else { RETRY_FOR };
                    (RequestError { status: 0, is_transient: true, message }, limit)
                }
            };
            if !error.is_transient || !backoff.wait_within(limit).await {
                return Err(error);
            }
        }
    }

    async fn send_once(&self, request: HttpRequest) -> Result<Result<HttpResponse, RequestError>, HttpError> {
        let is_ranged = request.headers().contains_key(RANGE);
        let response = HttpService::call(&self.0, request).await?;
        let status = response.status();
        if status.is_success() && is_ranged {
            return Ok(Ok(response));
        }
        let ((head, body), mut bytes) = (response.into_parts(), Vec::new());
        let mut pieces = body.bytes_stream();
        while let Some(piece) = pieces.try_next().await?.filter(|_| bytes.len() < MAX_BODY_BYTES) {
            bytes.extend_from_slice(&piece);
        }
        // A long request that fails after its answer has begun has the status 200.
        let root = str::from_utf8(&bytes).unwrap_or_default().trim_start();
        let root =
            root.strip_prefix("<?xml").and_then(|rest| rest.split_once("?>")).map_or(root, |it| it.1.trim_start());
        if !status.is_success() || root.starts_with("<Error") {
            return Ok(Err(RequestError::of_answer(status.as_u16(), bytes.trim_ascii_start())));
        }
        Ok(Ok(HttpResponse::from_parts(head, bytes.into())))
    }
}

#[async_trait::async_trait]
impl HttpService for RetryingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.send(request).await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))
    }
}

impl HttpConnector for RetryingClient {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_neither_the_request_nor_a_secret() {
        let body = "<Error><Code>InvalidToken</Code><Message>KEY1 is bad.</Message><Token-0>TOKEN</Token-0></Error>";
        let error = RequestError::of_answer(400, body.as_bytes());
        assert_eq!(error.without(["KEY1".to_owned()].iter()), "the server answered 400 InvalidToken [hidden] is bad");
        assert!(!error.is_transient && RequestError::of_answer(503, b"").is_transient);
    }
}
