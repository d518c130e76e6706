package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSecretFilesAsPeopleSaveThem(t *testing.T) {
	const secret = "pw7"
	for _, c := range []struct {
		content         string
		password, token string // part of the error, or empty if the secret is read
	}{
		{"\uFEFFpw7\r\n\r\n", "", ""},
		{"\npw7", "", ""},
		{"pw7\r  \r", "", ""},
		{"\xff\xfep\x00w\x007\x00\r\x00\n\x00", "", ""},
		{"\xfe\xff\x00p\x00w\x007", "", ""},
		{"p\x00w\x007\x00", "UTF-16", "UTF-16"},
		{"pw7 \r\n", "trailing spaces", ""},
		{"\tpw7\n", "leading or trailing spaces", ""},
		{"pw7\u00a0\n", "trailing spaces", ""},
		{"# note\npw7\n", "several lines", "line break"},
		{"pw7 \xe9", "not UTF-8", "space"},
		{"\r\n", "no secret", "no secret"},
	} {
		file := filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(file, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		for flags, want := range map[*security]string{
			{mechanism: "plain", passwordFile: file}:    c.password,
			{mechanism: "oauthbearer", tokenFile: file}: c.token,
		} {
			got, err := flags.secret()
			if want == "" && got != secret || want != "" && (err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret)) {
				t.Errorf("%s, %q: got %q and %v, want the error %q", flags.mechanism, c.content, got, err, want)
			}
		}
	}
}
