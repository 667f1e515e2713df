//! What the command says around a lesson's own text, in each language.

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Language {
    /// English
    En,
    /// 日本語
    Ja,
}

impl Language {
    pub fn of_the_locale() -> Self {
        let values =
            ["LC_ALL", "LC_MESSAGES", "LANG"].map(|it| std::env::var(it).unwrap_or_default());
        match values.iter().find(|it| !it.is_empty()) {
            Some(locale) if locale.starts_with("ja") => Self::Ja,
            _ => Self::En,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Word {
    Lesson,
    Minutes,
    Predict,
    YourGuess,
    Do,
    ByHand,
    CheckNow,
    CheckAtTheEnd,
    NotStarted,
    Missing,
    Happened,
    OnOpenShift,
    Complete,
    Ready,
}

impl Word {
    pub fn of(self, language: Language) -> &'static str {
        let [english, japanese] = match self {
            Self::Lesson => ["Lesson #", "レッスン #"],
            Self::Minutes => ["min", "分"],
            Self::Predict => ["Predict", "予想しましょう"],
            Self::YourGuess => ["Your prediction:", "あなたの予想："],
            Self::Do => ["Do", "やってみましょう"],
            Self::ByHand => ["by hand", "手で操作"],
            Self::CheckNow => [
                "Run `quorumpi lesson check #` before you go on.",
                "次へ進む前に `quorumpi lesson check #` を実行してください。",
            ],
            Self::CheckAtTheEnd => [
                "`quorumpi lesson check #` says what is still missing.",
                "`quorumpi lesson check #` で、残っている作業を確認できます。",
            ],
            Self::NotStarted => [
                "lesson # has not begun; run `quorumpi lesson start #`",
                "レッスン # はまだ始まっていません。`quorumpi lesson start #` を実行してください",
            ],
            Self::Missing => ["Still missing:", "まだです："],
            Self::Happened => ["What happened", "何が起きたのか"],
            Self::OnOpenShift => ["On OpenShift", "OpenShift では"],
            Self::Complete => ["Lesson # is complete.", "レッスン # は完了です。"],
            Self::Ready => [
                "The cluster is ready for the next class.",
                "次のクラスの準備ができました。",
            ],
        };
        match language {
            Language::En => english,
            Language::Ja => japanese,
        }
    }

    /// The words, with a lesson's number in them.
    pub fn about(self, number: u16, language: Language) -> String {
        self.of(language).replace('#', &number.to_string())
    }
}
