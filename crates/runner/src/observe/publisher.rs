//! Analyses the latest window for the live view, Prometheus and a collector. It has threads of its
//! own, so none of those can hold the record up.

use std::io;
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use tokentime_export::{Collector, Spans, prometheus_text};
use tokentime_proxy::{Serving, serve_page};
use tokentime_record::Run;
use tokentime_summary::{Summary, analyse};

use crate::{Event, Frontend};

/// A collector that is slow gets this many windows' time to catch up, and then loses spans.
const WAITING_SENDS: usize = 4;

enum News {
    Analysed(Option<Arc<Summary>>),
    Trouble(String),
}

pub(super) struct Publisher {
    windows: Sender<(Run, Option<Spans>)>,
    news: Receiver<News>,
    is_busy: bool,
    threads: Vec<JoinHandle<()>>,
    _page: Option<Serving>,
}

impl Publisher {
    pub(super) fn start(
        scrapers: Option<TcpListener>,
        collector: Option<Collector>,
    ) -> io::Result<Self> {
        let text = Arc::<Mutex<String>>::default();
        let _page = scrapers.map(|listener| serve_page(listener, text.clone())).transpose()?;
        let (windows, to_analyse) = mpsc::channel();
        let (tell, news) = mpsc::channel();
        let (sends, to_send) = mpsc::sync_channel(WAITING_SENDS);
        let of_collector = tell.clone();
        let mut threads = vec![
            thread::Builder::new()
                .name("analysis".into())
                .spawn(move || analyse_each(to_analyse, &text, &sends, &tell))?,
        ];
        if let Some(collector) = collector {
            threads.push(
                thread::Builder::new()
                    .name("collector".into())
                    .spawn(move || send_each(to_send, collector, &of_collector))?,
            );
        }
        Ok(Self { windows, news, is_busy: false, threads, _page })
    }

    pub(super) fn is_free(&self) -> bool {
        !self.is_busy
    }

    pub(super) fn publish(&mut self, window: Run, spans: Option<Spans>) {
        self.is_busy = self.windows.send((window, spans)).is_ok();
    }

    pub(super) fn report(&mut self, frontend: &mut dyn Frontend) {
        for news in self.news.try_iter() {
            self.is_busy &= !matches!(news, News::Analysed(_));
            tell(&news, frontend);
        }
    }

    /// Sends the last spans.
    pub(super) fn finish(self, window: Run, spans: Option<Spans>, frontend: &mut dyn Frontend) {
        let Self { windows, news, threads, .. } = self;
        if spans.is_some() {
            _ = windows.send((window, spans));
        }
        drop(windows);
        threads.into_iter().for_each(|own| _ = own.join());
        news.try_iter()
            .filter(|own| matches!(own, News::Trouble(_)))
            .for_each(|own| tell(&own, frontend));
    }
}

fn tell(news: &News, frontend: &mut dyn Frontend) {
    match news {
        News::Analysed(Some(summary)) => frontend.notify(Event::Lately(summary)),
        News::Analysed(None) => {}
        News::Trouble(message) => frontend.notify(Event::Note(message)),
    }
}

fn analyse_each(
    windows: Receiver<(Run, Option<Spans>)>,
    text: &Mutex<String>,
    sends: &SyncSender<(Arc<Summary>, Spans)>,
    tell: &Sender<News>,
) {
    tokentime_net::lower_thread_priority();
    for (window, spans) in windows {
        let summary = analyse(&window).ok().map(|analysis| Arc::new(analysis.summary));
        *text.lock().unwrap_or_else(PoisonError::into_inner) =
            summary.as_deref().map(prometheus_text).unwrap_or_default();
        if let Some(send) = summary.clone().zip(spans) {
            _ = sends.try_send(send);
        }
        _ = tell.send(News::Analysed(summary));
    }
}

/// Each outage costs one message.
fn send_each(
    sends: Receiver<(Arc<Summary>, Spans)>,
    mut collector: Collector,
    tell: &Sender<News>,
) {
    tokentime_net::lower_thread_priority();
    let mut is_down = false;
    while let Ok((summary, mut spans)) = sends.recv() {
        let trouble = collector.send(&mut spans, &summary).err();
        let was_down = std::mem::replace(&mut is_down, trouble.is_some());
        if let Some(message) = trouble {
            // Each of these would wait for its own timeout.
            sends.try_iter().for_each(drop);
            if !was_down {
                _ = tell.send(News::Trouble(message));
            }
        }
    }
}
