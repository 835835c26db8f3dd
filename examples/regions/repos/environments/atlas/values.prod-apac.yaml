locale: ja-JP
