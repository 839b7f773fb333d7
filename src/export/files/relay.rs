//! An object store that keeps nothing: it hands the bytes of one file to an [`OutputFile`].

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, UploadPart,
};
use tokio::sync::{mpsc, oneshot};

use crate::export::output_file::OutputFile;

/// The file's next bytes, and whom to tell when they are written.
type Part = (PutPayload, oneshot::Sender<()>);

/// The store is registered under a URL of its own for as long as this lives.
pub(super) struct Relay {
    runtime: Arc<RuntimeEnv>,
    url: ObjectStoreUrl,
    parts: mpsc::UnboundedReceiver<Part>,
}

impl Relay {
    pub fn new(runtime: &Arc<RuntimeEnv>) -> Result<Self> {
        let url = ObjectStoreUrl::parse(format!("relay://{}", rand::random::<u64>()))?;
        let (sender, parts) = mpsc::unbounded_channel();
        runtime.register_object_store(url.as_ref(), Arc::new(Inlet(sender)));
        Ok(Self { runtime: runtime.clone(), url, parts })
    }

    pub fn url(&self) -> &ObjectStoreUrl {
        &self.url
    }

    /// Writes the parts as they come, and returns only if a write fails.
    pub async fn pass_on_to(&mut self, output: &mut OutputFile) -> DataFusionError {
        let mut buffer = Vec::new();
        while let Some((payload, written)) = self.parts.recv().await {
            payload.iter().for_each(|bytes| buffer.extend_from_slice(bytes));
            buffer = match output.write(buffer).await {
                Ok(emptied) => emptied,
                Err(error) => return error,
            };
            let _ = written.send(());
        }
        std::future::pending().await
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.runtime.deregister_object_store(self.url.as_ref());
    }
}

#[derive(Clone, Debug)]
struct Inlet(mpsc::UnboundedSender<Part>);

impl fmt::Display for Inlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the file of an export")
    }
}

fn write_only<T>() -> object_store::Result<T> {
    Err(object_store::Error::NotSupported { source: "this store can only be written to".into() })
}

#[async_trait]
impl MultipartUpload for Inlet {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (written, is_written) = oneshot::channel();
        // If this fails, `written` is dropped, and the wait below fails too.
        let _ = self.0.send((payload, written));
        let given_up =
            |error| object_store::Error::Generic { store: "relay", source: Box::new(error) };
        is_written.map(move |outcome| outcome.map_err(given_up)).boxed()
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for Inlet {
    async fn put_opts(
        &self,
        _: &Path,
        payload: PutPayload,
        _: PutOptions,
    ) -> object_store::Result<PutResult> {
        let mut upload = self.clone();
        upload.put_part(payload).await?;
        upload.complete().await
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(self.clone()))
    }

    async fn get_opts(&self, _: &Path, _: GetOptions) -> object_store::Result<GetResult> {
        write_only()
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        paths.map(|_| write_only()).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        futures::stream::iter([write_only()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> object_store::Result<ListResult> {
        write_only()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        write_only()
    }
}
