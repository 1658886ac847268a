//! The conformance program for Rust. `../README.md` says what it does.

use std::{
    env,
    error::Error,
    io,
    path::Path,
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{SHA256, digest};
use baton::{
    Client, Decimal, Fault, File, Job, TaskError, Worker,
    v1::{ErrorReason, Usage},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use opentelemetry::{
    Context, context::FutureExt, propagation::TextMapPropagator, trace::TraceContextExt,
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Order {
    case: String,
    id: i64,
    amount: Decimal,
    text: String,
    stamps: Vec<String>,
    to: Vec<String>,
    file: Option<File>,
}

#[derive(Serialize)]
struct Payment {
    amount: Decimal,
}

async fn hold(gate: &str, job: &Job) -> Result<(), Fault> {
    println!("holding");
    while !Path::new(gate).exists() {
        if let Ok(stopped) = tokio::time::timeout(Duration::from_millis(100), job.stopped()).await {
            println!("stopped");
            return Err(stopped);
        }
    }
    Ok(())
}

async fn handle(mut order: Order, job: Job) -> Result<Order, TaskError> {
    let plain = Order { case: "stamp".into(), to: Vec::new(), ..order.clone() };
    let (first, gate) = (order.to.first().cloned().unwrap_or_default(), order.text.clone());
    match order.case.as_str() {
        "hold" => {
            hold(&gate, &job).await?;
            order.text = job.attempt().to_string();
        }
        "repair" => order.text = if job.refusal().is_some() { "repaired" } else { "wrong" }.into(),
        "report" => {
            job.progress("half", Some(0.5)).await?;
            for piece in ["a", "b", "c"] {
                job.stream(piece);
            }
            let usage =
                Usage { input_tokens: 10, output_tokens: 5, cost_micros: 7, ..Default::default() };
            for _ in 0..2 {
                job.add_usage("tiny", usage, Some("reply-1")).await?;
            }
            order.text = Context::current().span().span_context().trace_id().to_string();
        }
        "resume" => {
            let found = job.restore::<u32>()?.unwrap_or(0);
            if found == 0 {
                job.checkpoint(&1).await?;
                hold(&gate, &job).await?;
            }
            order.text = found.to_string();
        }
        "delegate" => {
            order.to.remove(0);
            order = job
                .hand_off(&first, if order.to.is_empty() { &plain } else { &order })
                .send()
                .await?;
        }
        "gather" => {
            let mut child = job.hand_off(&first, &plain).start().await?;
            job.wait_for_children().await?;
            order = child.result().await?;
        }
        "pipeline" => {
            let drafting = async {
                println!("drafting");
                Ok(env::var("BATON_BUILD").unwrap_or_default())
            };
            let draft = job.once("draft", drafting).await?;
            for _ in 0..2 {
                job.hand_off(&first, &plain).send::<Order>().await?;
            }
            let answer = job.ask("Which region?", None)?;
            hold(&gate, &job).await?;
            order.text = format!("{draft}/{answer}");
        }
        "charge" => {
            let charging = async { Ok(hold(&gate, &job).await.map(|()| "charged".to_owned())?) };
            order.text = match job.at_most_once("charge", charging).await {
                Err(error) if error.may_have_run() => "may have run".into(),
                charged => charged?,
            };
        }
        case @ ("tool" | "tool_later") => {
            let payment = Payment { amount: order.amount.clone() };
            let decided = match case {
                "tool" => job.authorize("pay", &payment, None).await,
                _ => job.authorize_or_release("pay", &payment, None).await,
            };
            order.text = match decided {
                Err(Fault::Denied(reason, _)) => word(reason.as_str_name()).into(),
                decided => decided.map(|()| "allowed".to_owned())?,
            };
        }
        "limited" if !Path::new(&gate).exists() => {
            std::fs::write(gate, "")?;
            return Err(TaskError::retry_after(Duration::from_millis(200), "429"));
        }
        "file" => {
            let lower =
                order.file.take().ok_or_else(|| TaskError::new("no_file", "there is no file"))?;
            order.file =
                Some(File::from_bytes("upper.txt", lower.read().await?.to_ascii_uppercase()));
            job.attach(File::from_bytes("note.txt", "noted"));
            order.text = job.files().len().to_string();
        }
        "leak" => {
            order.text = job.delivery().lease.clone().unwrap_or_default().token;
            job.progress(&order.text, None).await?;
        }
        "refuse" => return Err(TaskError::new("out_of_stock", "none left").retryable(false)),
        "throw" => return Err(io::Error::other("boom").into()),
        "panic" => std::panic::resume_unwind(Box::new("boom")),
        _ => {}
    }
    order.stamps.push("rust".into());
    Ok(order)
}

fn word(name: &str) -> &str {
    name.split_once("_REASON_").map_or(name, |(_, word)| word)
}

fn complain(fault: &Fault) {
    let (kind, reason) = match fault {
        Fault::Call(error) => {
            error.fields().for_each(|(field, _)| println!("field {field}"));
            let kind = match error.reason() {
                ErrorReason::NotFound | ErrorReason::UnknownAgent => "not_found",
                ErrorReason::Unauthenticated | ErrorReason::PermissionDenied => "denied",
                ErrorReason::Unavailable | ErrorReason::Overloaded => "unavailable",
                _ => "invalid",
            };
            (kind, error.reason().as_str_name())
        }
        Fault::NeedsInput(it) => ("needs_input", it.reason().as_str_name()),
        Fault::Failed(it) => ("failed", it.reason().as_str_name()),
        Fault::Canceled(it) => ("canceled", it.reason().as_str_name()),
        Fault::Partial(it) => ("partial", it.reason().as_str_name()),
        _ => ("output", "-"),
    };
    println!("error {kind} {} {fault}", word(reason));
}

async fn outcome(
    client: Client,
    mut order: Order,
    mode: &str,
    agent: &str,
    argument: &str,
) -> Result<Order, Box<dyn Error>> {
    match mode {
        "send" => {
            let headers = [("traceparent".to_owned(), env::var("TRACEPARENT").unwrap_or_default())];
            let context =
                TraceContextPropagator::new().extract(&std::collections::HashMap::from(headers));
            return Ok(client.hand_off(agent, &order).send().with_context(context).await?);
        }
        "loose" => {
            let untyped = client.hand_off(agent, &order).start::<String>().await?;
            return Ok(client.handoff(untyped.id()).result().await?);
        }
        "upload" => order.file = Some(File::from_path(argument).await?),
        _ => {}
    }
    let mut handoff = client
        .hand_off(agent, &order)
        .key(if mode == "follow" { argument } else { "" })
        .start()
        .await?;
    println!("sent {}", handoff.id());
    match mode {
        "follow" => {
            let mut events = handoff.events(0);
            while let Some(event) = events.try_next().await? {
                println!("event {}", event.sequence);
            }
        }
        "read" => {
            let text: String = handoff.text().map_ok(|(piece, _)| piece).try_collect().await?;
            println!("text {}", serde_json::to_string(&text)?);
            if let Some(question) = handoff.result().await.err().and_then(|fault| fault.question())
            {
                println!("question {question}");
                handoff.answer("Europe").await?;
            }
        }
        "cancel" => handoff.cancel("").await?,
        _ => {
            for file in handoff.files().await? {
                println!(
                    "file {} {}",
                    file.name(),
                    hex::encode(digest(&SHA256, &file.read().await?))
                );
            }
        }
    }
    Ok(handoff.result().await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (client, arguments) = (Client::from_env()?, Vec::from_iter(env::args().skip(1)));
    let argument = |index: usize| arguments.get(index).map_or("", String::as_str);
    if argument(0) == "work" {
        let seconds = |index| argument(index).parse().map(Duration::from_secs);
        let worker = Worker::new(client, handle).concurrency(argument(1).parse()?);
        return Ok(worker.lease(seconds(2)?).grace(seconds(3)?).run().await?);
    }
    let order: Order = serde_json::from_reader(io::stdin())?;
    if argument(0) == "flood" {
        let (count, started) = (argument(2).parse::<u32>()?, Instant::now());
        let sending =
            stream::iter(0..count).for_each_concurrent(argument(3).parse::<usize>()?, |_| async {
                match client.hand_off(argument(1), &order).send::<Order>().await {
                    Ok(_) => println!("done"),
                    Err(fault) => complain(&fault),
                }
            });
        sending.await;
        println!("rate {}", f64::from(count) / started.elapsed().as_secs_f64());
        return Ok(());
    }
    match outcome(client, order, argument(0), argument(1), argument(2)).await {
        Ok(result) => println!("result {}", serde_json::to_string(&result)?),
        Err(error) => complain(&*error.downcast()?),
    }
    Ok(())
}
