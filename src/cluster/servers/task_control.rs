//! The calls by which a scheduler cancels an executor's tasks, or stops it.

use std::sync::Arc;

use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpc;
use ballista_core::serde::protobuf::{
    CancelTasksParams, CancelTasksResult, LaunchMultiTaskParams, LaunchMultiTaskResult,
    LaunchTaskParams, LaunchTaskResult, RemoveJobDataParams, RemoveJobDataResult,
    StopExecutorParams, StopExecutorResult,
};
use ballista_executor::executor::Executor;
use tokio::sync::Notify;
use tonic::{Request, Response, Status};

type Reply<T> = Result<Response<T>, Status>;

pub(super) struct TaskControl {
    pub executor: Arc<Executor>,
    pub stop: Arc<Notify>,
}

fn only_on_request<T>() -> Reply<T> {
    Err(Status::failed_precondition(
        "this executor asks for its work, and takes none that is pushed",
    ))
}

#[tonic::async_trait]
impl ExecutorGrpc for TaskControl {
    async fn cancel_tasks(&self, request: Request<CancelTasksParams>) -> Reply<CancelTasksResult> {
        let mut cancelled = true;
        for task in request.into_inner().task_infos {
            let (stage, number) = (task.stage_id as usize, task.task_id as usize);
            cancelled &= self.executor.cancel_task(task.job_id.into(), stage, number).await.is_ok();
        }
        Ok(Response::new(CancelTasksResult { cancelled }))
    }

    async fn stop_executor(
        &self,
        request: Request<StopExecutorParams>,
    ) -> Reply<StopExecutorResult> {
        // The request may be for an earlier executor that had this port.
        if request.get_ref().executor_id == self.executor.metadata.id {
            self.stop.notify_one();
        }
        Ok(Response::new(StopExecutorResult {}))
    }

    async fn launch_task(&self, _: Request<LaunchTaskParams>) -> Reply<LaunchTaskResult> {
        only_on_request()
    }

    async fn launch_multi_task(
        &self,
        _: Request<LaunchMultiTaskParams>,
    ) -> Reply<LaunchMultiTaskResult> {
        only_on_request()
    }

    async fn remove_job_data(&self, _: Request<RemoveJobDataParams>) -> Reply<RemoveJobDataResult> {
        only_on_request()
    }
}
