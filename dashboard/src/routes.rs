//! Turns one request into its response.

use anyhow::Result;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use potluck_client::ClientError;
use potluck_control::views::TaskRow;
use potluck_proto::JobId;
use serde::Serialize;

use crate::access::{Access, parameter};
use crate::facts::Facts;
use crate::{metrics, page};

type Answer = Response<String>;

const TEXT: &str = "text/plain; charset=utf-8";
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                              connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

fn content(kind: &'static str, body: impl Into<String>) -> Answer {
    let mut answer = Response::new(body.into());
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    answer.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

fn refusal(status: StatusCode, cause: impl std::fmt::Display) -> Answer {
    let mut answer = content(TEXT, format!("{cause}\n"));
    *answer.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        answer.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    answer
}

fn json(value: impl Serialize) -> Result<Answer> {
    Ok(content("application/json", serde_json::to_string(&value)? + "\n"))
}

pub fn answer(access: &Access, facts: &Facts, request: &Parts) -> Answer {
    // A page that has pointed its own name here does not have the token.
    if !access.knows_host(request) && !access.admits(request) {
        let cause = "this node does not go by that host name; use its IP address or the name in [http] listen, or send the token";
        return refusal(StatusCode::FORBIDDEN, cause);
    }
    let is_for_job = request.uri.path() == "/job";
    if !([Method::GET, Method::HEAD].contains(&request.method)
        || request.method == Method::POST && is_for_job)
    {
        return refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "the dashboard is read-only, but for the buttons on a job's page",
        );
    }
    route(access, facts, request).unwrap_or_else(|error| match error.downcast_ref() {
        Some(ClientError::Refused(cause)) if is_for_job || request.uri.path().starts_with("/api/jobs/") => {
            refusal(StatusCode::NOT_FOUND, cause)
        }
        _ => refusal(StatusCode::SERVICE_UNAVAILABLE, format_args!("{error:#}")),
    })
}

fn route(access: &Access, facts: &Facts, request: &Parts) -> Result<Answer> {
    let steps: Vec<&str> = request.uri.path().split('/').skip(1).collect();
    match steps[..] {
        ["healthz"] => facts.source.health().map(|()| content(TEXT, "ok\n")),
        ["metrics"] => Ok(content(metrics::CONTENT_TYPE, metrics::render(facts)?)),
        ["style.css"] => Ok(content("text/css; charset=utf-8", include_str!("page/style.css"))),
        ["refresh.js"] => Ok(content("text/javascript; charset=utf-8", include_str!("page/refresh.js"))),
        ["icon.svg"] => Ok(content("image/svg+xml", include_str!("page/icon.svg"))),
        _ if !access.admits(request) => Ok(refusal(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; open the address that `potluck status` prints",
        )),
        [""] => {
            let job = parameter(request, "job").and_then(|job| job.parse().ok());
            Ok(content("text/html; charset=utf-8", page::render(facts, access.token(), job)?))
        }
        ["job"] => match parameter(request, "id").unwrap_or_default().parse() {
            Ok(job) if request.method == Method::POST => press_button(access, facts, request, job),
            Ok(job) => {
                let task = parameter(request, "task").and_then(|task| task.parse().ok());
                Ok(content("text/html; charset=utf-8", page::job::render(facts, access.token(), job, task)?))
            }
            Err(cause) => Ok(refusal(StatusCode::BAD_REQUEST, cause)),
        },
        ["api", "status"] => json(facts.node()?.status()?),
        ["api", "peers"] => json(facts.node()?.peers()?),
        ["api", "nodes"] => json(facts.nodes()),
        ["api", "work"] => json(facts.source.work()?),
        ["api", "load"] => json(facts.source.load()?),
        ["api", "ledger"] => json(facts.node()?.ledger()?),
        ["api", "ledger", "history"] => json(facts.node()?.ledger_history()?),
        ["api", "reservations"] => json(facts.node()?.reservations()?),
        ["api", "guests"] => json(facts.guests()?),
        ["api", "jobs"] => json(facts.node()?.jobs()?),
        ["api", "jobs", job, ref part @ ..] => match job.parse() {
            Ok(job) => job_route(facts, request, job, part),
            Err(cause) => Ok(refusal(StatusCode::BAD_REQUEST, cause)),
        },
        _ => Ok(unknown()),
    }
}

/// The token is in no cookie, so another site cannot have the browser add it. One that has learnt it is still refused.
fn press_button(access: &Access, facts: &Facts, request: &Parts, job: JobId) -> Result<Answer> {
    if request.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return Ok(refusal(StatusCode::FORBIDDEN, "only the job's own page may do that"));
    }
    match parameter(request, "action").as_deref() {
        Some("cancel") => facts.node()?.cancel(job)?,
        Some("retry") => _ = facts.node()?.retry(job)?,
        _ => return Ok(refusal(StatusCode::BAD_REQUEST, "`action` must be cancel or retry")),
    }
    let mut answer = refusal(StatusCode::SEE_OTHER, "done");
    answer.headers_mut().insert(header::LOCATION, page::job::address(access.token(), job).try_into()?);
    Ok(answer)
}

fn job_route(facts: &Facts, request: &Parts, job: JobId, part: &[&str]) -> Result<Answer> {
    let mut node = facts.node()?;
    match part {
        [] => json(node.job(job)?),
        ["timeline"] => json(Vec::from_iter(facts.timeline(node.job(job)?.id)?.iter().map(TaskRow::of))),
        ["tasks"] => match parameter(request, "from").map_or(Ok(1), |from| from.parse()) {
            Ok(from) => {
                let rows = node.tasks(job, from)?.into_iter().zip(node.task_facts(job, from)?);
                json(Vec::from_iter(rows.map(|(task, facts)| TaskRow::with_facts(&task, Some(&facts)))))
            }
            Err(_) => Ok(refusal(StatusCode::BAD_REQUEST, "`from` must be the number of a task")),
        },
        _ => Ok(unknown()),
    }
}

fn unknown() -> Answer {
    refusal(StatusCode::NOT_FOUND, "there is no such route")
}
