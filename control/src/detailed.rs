//! Replies with the details of their files, for which the first version's frames have no place.

use potluck_proto::FileDetails;
use serde::{Deserialize, Serialize};

use crate::views::{ProgressView, ResultView};

#[derive(Debug, Serialize, Deserialize)]
pub struct Detailed<T> {
    view: T,
    /// For each file of each result in turn.
    details: Vec<Option<FileDetails>>,
}

impl<T: AsMut<[ResultView]>> Detailed<T> {
    pub fn new(mut view: T) -> Self {
        let files = view.as_mut().iter().flat_map(|result| &result.files);
        Self { details: files.map(|file| file.file.details).collect(), view }
    }

    pub fn into_view(mut self) -> T {
        let files = self.view.as_mut().iter_mut().flat_map(|result| &mut result.files);
        files.zip(self.details).for_each(|(file, details)| file.file.details = details);
        self.view
    }
}

/// For a client of the first version, which would take a link or a folder for a file's bytes.
pub fn plain_results(mut results: Vec<ResultView>) -> Vec<ResultView> {
    results.iter_mut().for_each(|result| result.files.retain(|view| view.file.is_file()));
    results
}

pub fn plain_progress(mut progress: ProgressView) -> ProgressView {
    if progress.results.iter().flat_map(|result| &result.files).any(|view| view.file.details.is_some()) {
        progress.notices.push(
            "this potluck is older than the one that submitted the job, and delivers no times, modes, links, \
             empty folders or changes to a shared project; upgrade it"
                .into(),
        );
    }
    ProgressView { results: plain_results(progress.results), ..progress }
}
