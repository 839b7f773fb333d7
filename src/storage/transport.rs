//! The HTTP layer below an object store's client: idle timeouts, and `GET` where `HEAD` is refused.
//!
//! The client's own time limit covers a whole reply, which a slow link never meets, and a request
//! that has run into it is not repeated. So the limit here is on silence.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderValue, Method, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector, SpawnService,
};
use object_store::{ClientConfigKey, ClientOptions};
use tokio::runtime::Handle;

/// The slowest upload that is waited for. The server says nothing until an upload is over.
const MIN_UPLOAD_BYTES_PER_SECOND: u64 = 10_000;

#[derive(Debug)]
pub(super) struct Connector {
    /// The runtime for pooled connections, which must not live on one that a planning step may block.
    pub runtime: Handle,
    /// Whether a refused `HEAD` is repeated as a `GET`, which is all that a presigned URL allows.
    pub may_refuse_head: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let timeout = options.get_config_value(&ClientConfigKey::Timeout);
        let transport = Transport {
            client: ReqwestConnector::default()
                .connect(&options.clone().with_timeout_disabled())?,
            idle_timeout: timeout
                .and_then(|text| humantime::parse_duration(&text).ok())
                .unwrap_or(Duration::from_secs(30)),
            may_refuse_head: self.may_refuse_head,
        };
        Ok(HttpClient::new(SpawnService::new(transport, self.runtime.clone())))
    }
}

#[derive(Clone, Debug)]
struct Transport {
    client: HttpClient,
    idle_timeout: Duration,
    may_refuse_head: bool,
}

type Reply = Result<HttpResponse, HttpError>;

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Reply {
        let mut reply = match self.send(request.clone()).await {
            Err(error) if error.kind() == HttpErrorKind::Timeout && request.method().is_safe() => {
                self.send(request.clone()).await?
            }
            reply => reply?,
        };
        // The client would repeat the request, as after any error of a server.
        if reply.status() == StatusCode::NOT_IMPLEMENTED && self.may_refuse_head {
            *reply.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
        }
        let is_refused = matches!(reply.status().as_u16(), 403 | 405);
        match is_refused && self.may_refuse_head && request.method() == Method::HEAD {
            true => self.head_by_get(request).await,
            false => Ok(reply),
        }
    }
}

impl Transport {
    async fn send(&self, request: HttpRequest) -> Reply {
        // A server may take minutes to copy an object, or to join its parts.
        let idle_timeout = self.idle_timeout * if request.method().is_safe() { 1 } else { 10 };
        let upload_seconds = request.body().content_length() as u64 / MIN_UPLOAD_BYTES_PER_SECOND;
        let reply = with_timeout(
            idle_timeout + Duration::from_secs(upload_seconds),
            self.client.execute(request),
        );
        let next = move |mut body: HttpResponseBody| async move {
            let frame: Option<Frame<_>> =
                with_timeout(idle_timeout, body.frame()).await?.transpose()?;
            Ok(frame.map(|frame| (frame, body)))
        };
        let watched = |body| HttpResponseBody::new(StreamBody::new(stream::try_unfold(body, next)));
        Ok(reply.await??.map(watched))
    }

    /// Answers a `HEAD` by getting the object's first byte, whose reply tells its size and version too.
    async fn head_by_get(&self, mut request: HttpRequest) -> Reply {
        *request.method_mut() = Method::GET;
        request.headers_mut().insert(RANGE, HeaderValue::from_static("bytes=0-0"));
        let (mut head, _) = self.send(request).await?.into_parts();
        let range = head.headers.remove(CONTENT_RANGE);
        let size = range.and_then(|range| range.to_str().ok()?.rsplit('/').next()?.parse().ok());
        let is_empty = head.status == StatusCode::RANGE_NOT_SATISFIABLE;
        if let Some(size) = size.or(is_empty.then_some(0_u64)) {
            head.headers.insert(CONTENT_LENGTH, size.into());
            head.status = StatusCode::OK;
        }
        Ok(HttpResponse::from_parts(head, Vec::new().into()))
    }
}

async fn with_timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, HttpError> {
    tokio::time::timeout(limit, work).await.map_err(|_| {
        let cause = format!("the server was silent for {} s", limit.as_secs());
        HttpError::new(HttpErrorKind::Timeout, io::Error::other(cause))
    })
}
