//! Hang-ups and quits, and two commands that want one folder.

use std::net::TcpStream;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::assert_refused;
use crate::mock::{Answer, Mock, fine, unfinished};
use crate::stopping::send;
use crate::tool::{BINARY, Ran, Tool, wait_until};

fn stalling() -> Mock {
    Mock::new(|seen| if seen.number == 0 { fine(seen) } else { Answer::Hang(unfinished(4)) })
}

fn wait_for_stall(mock: &Mock) {
    wait_until("the stalled request", || mock.seen().len() == 2);
}

fn ended(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_hangup_gives_a_report_though_it_comes_twice_and_nobody_reads_the_terminal() {
    let lines = [
        "run URL --requests 2 --warmup 0 --format json --output result",
        "sweep URL --concurrency 1 --requests 2 --warmup 0 --format json --output result",
        "bench serve --url URL --num-prompts 2 --max-concurrency 1 --save-result --result-filename result",
    ];
    for line in lines {
        let (tool, mock) = (Tool::new(), stalling());
        let mut child = tool.command(&line.replace("URL", &mock.url)).spawn().unwrap();
        wait_for_stall(&mock);
        drop((child.stdout.take(), child.stderr.take()));
        send("HUP", &child);
        send("HUP", &child);
        assert_eq!(ended(child).code, Some(130), "{line}");
        let result: serde_json::Value = serde_json::from_str(&tool.read("result")).unwrap();
        let pointers = ["/requests/ok", "/points/0/requests/ok", "/completed"];
        assert_eq!(
            pointers.iter().find_map(|pointer| result.pointer(pointer)).unwrap(),
            1,
            "{line}"
        );
    }
}

#[test]
fn a_hangup_that_is_ignored_stays_ignored() {
    let (tool, has_hung_up) = (Tool::new(), Arc::new(AtomicBool::new(false)));
    let flag = has_hung_up.clone();
    let mock = Mock::new(move |seen| {
        wait_until("the hang-up", || flag.load(Ordering::SeqCst));
        fine(seen)
    });
    let script = format!("trap '' HUP; exec '{BINARY}' run {} --duration 1s", mock.url);
    let child = tool.program("/bin/sh").args(["-c", &script]).spawn().unwrap();
    wait_until("the run to start", || tool.path("tokentime-runs").exists());
    send("HUP", &child);
    has_hung_up.store(true, Ordering::SeqCst);
    assert_eq!(ended(child).code, Some(0));
}

#[test]
fn a_quit_or_a_hangup_stops_the_servers_of_ab() {
    for signal in ["QUIT", "HUP"] {
        let tool = Tool::new();
        let arm = format!("\"echo {{port}} > port; '{BINARY}' sim --port {{port}}\"");
        let child =
            tool.command(&format!("ab {arm} {arm} --requests 4000 --out ab")).spawn().unwrap();
        wait_until("the first round", || tool.path("ab/concurrency-1").exists());
        send(signal, &child);
        assert_eq!(ended(child).code, Some(130), "{signal}");
        assert!(TcpStream::connect(format!("127.0.0.1:{}", tool.read("port").trim())).is_err());
    }
}

#[test]
fn the_servers_of_ab_end_though_it_is_killed() {
    for signal in ["KILL", "ABRT"] {
        let tool = Tool::new();
        let arm = format!("\"echo {{port}} >> ports; '{BINARY}' sim --port {{port}}\"");
        let child =
            tool.command(&format!("ab {arm} {arm} --requests 4000 --out ab")).spawn().unwrap();
        wait_until("the first round", || tool.path("ab/concurrency-1").exists());
        send(signal, &child);
        assert_eq!(ended(child).code, None, "{signal}");
        for port in tool.read("ports").lines() {
            wait_until("its server to end", || {
                TcpStream::connect(format!("127.0.0.1:{port}")).is_err()
            });
        }
    }
}

#[test]
fn a_folder_that_is_being_written_is_refused_to_a_second_command() {
    let lines = [
        "sweep URL --concurrency 1 --requests 2 --warmup 0 --out x",
        "run URL --requests 2 --warmup 0 --out x",
        "ab URL URL --warmup 0 --out x",
    ];
    for first in lines {
        let (tool, mock) = (Tool::new(), stalling());
        let child = tool.command(&first.replace("URL", &mock.url)).spawn().unwrap();
        wait_for_stall(&mock);
        for second in lines {
            assert_refused(&tool.call(&second.replace("URL", &mock.url)), "a new folder", second);
        }
        send("INT", &child);
        assert_eq!((ended(child).code, mock.seen().len()), (Some(130), 2), "{first}");
    }
}
