package kafkaconfig

import (
	"cmp"
	"crypto/rsa"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/ktier/ktier/remotereader"
)

// aivenFile puts the plugin's prefix before each line.
func aivenFile(lines ...string) string {
	return pluginSetting + "=" + aivenPlugin + "\nrsm.config.key.prefix=ts/\nrsm.config." + strings.Join(lines, "\nrsm.config.")
}

func broker(t *testing.T, text string) Broker {
	b, err := ReadBroker("broker", write(t, text))
	must(t, err)
	return b
}

func TestEachBackendSendsTheFilesCredentials(t *testing.T) {
	requests := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/token" {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"access_token": "issued", "token_type": "Bearer", "expires_in": 3600}`)
			return
		}
		requests <- fmt.Sprintf("%s auth=%s; %s", r.URL, r.Header.Get("Authorization"), r.Header.Get("X-Amz-Security-Token"))
	}))
	defer server.Close()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_ACCESS_KEY_ID", "environment")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=environment;AccountKey=a2V5")
	backend := func(class string, lines ...string) string {
		return aivenFile("storage.backend.class="+class, "storage."+strings.Join(lines, "\nrsm.config.storage.")) + "\nrsm.config.storage."
	}
	s3 := backend(s3Backend, "s3.bucket.name=tier", "s3.region=eu-west-1", "s3.path.style.access.enabled=TRUE", "s3.endpoint.url="+server.URL)
	gcs := backend(gcsBackend, "gcs.bucket.name=tier", "gcs.endpoint.url="+server.URL)
	azure := backend(azureBackend, "azure.container.name=tier", "azure.account.name=acct", "azure.endpoint.url="+server.URL)
	google := fmt.Sprintf(`{"type": "external_account", "audience": "a", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", `+
		`"token_url": %q, "credential_source": {"file": %q}}`, server.URL+"/token", write(t, "subject"))
	for text, want := range map[string]string{
		s3 + "s3.storage.class=STANDARD":                                                                             "Credential=environment/",
		s3 + "aws.access.key.id=id\nrsm.config.storage.aws.secret.access.key=secret":                                 "Credential=id/",
		s3 + "aws.credentials.file=" + write(t, "aws.access.key.id=a\naws.secret.access.key=b\naws.session.token=c"): "; c",
		s3 + "aws.credentials.provider.class=software.amazon.awssdk.auth.credentials.AnonymousCredentialsProvider":   "auth=;",
		gcs + "gcs.credentials.default=false":                                                                        "auth=;",
		gcs + "gcs.credentials.json=" + google:                                                                       "Bearer issued",
		gcs + "gcs.credentials.path=" + write(t, google):                                                             "Bearer issued",
		azure + "azure.account.key=a2V5":                                                                             "SharedKey acct:",
		azure + "azure.sas.token=?sig=x":                                                                             "sig=x",
		azure + "azure.upload.block.size=1":                                                                          "SharedKey environment:",
		azure + "azure.connection.string=AccountName=other;AccountKey=a2V5;BlobEndpoint=" + server.URL:               "SharedKey other:",
	} {
		opened, err := broker(t, text).OpenStore(t.Context(), "aiven")
		must(t, err)
		_, err = remotereader.NewBucket(opened.Store, remotereader.RetryPolicy{DisableRacing: true}).ReadAll(t.Context(), opened.Prefix+"key", 1)
		must(t, cmp.Or(err, opened.Close()))
		if got := strings.ReplaceAll(<-requests, "%2F", "/"); !strings.Contains(got, "/tier/") || !strings.Contains(got, "/ts/key") || !strings.Contains(got, want) {
			t.Errorf("%s\ngot %s, want %q", text, got, want)
		}
	}
}

func TestBrokerSettings(t *testing.T) {
	folder := []string{"storage.backend.class=" + folderBackend, "storage.root=testdata"}
	with := func(base []string, lines ...string) string { return aivenFile(append(lines, base...)...) }
	s3 := []string{"storage.backend.class=" + s3Backend, "storage.s3.bucket.name=b", "storage.s3.endpoint.url=https://127.0.0.1:1"}
	for text, want := range map[string]string{
		with(folder, "chunk.size=${a:b}", "encryption.key.pairs=old"):                                       "",
		pluginSetting + "=" + localPlugin + "\nremote.log.storage.manager.impl.prefix=my.\nmy.dir=testdata": "",

		pluginSetting + "=" + localPlugin:                                    "rsm.config.dir: it is not set",
		pluginSetting + "=" + localPlugin + "\nrsm.config.dir=absent":        "rsm.config.dir: stat",
		pluginSetting + "=com.Mine":                                          pluginSetting + ": ktier supports only",
		aivenFile("chunk.size=1"):                                            "rsm.config.storage.backend.class: it is not set",
		with(folder, "segment.format=iceberg"):                               "rsm.config.segment.format",
		with(folder, "key.prefix=${env:CLUSTER}"):                            "rsm.config.key.prefix: a ${provider",
		with(folder, "encryption.enabled=true", "encryption.key.pairs=k1"):   "rsm.config.encryption.key.pairs.k1.private.key.file: it is not set",
		with(s3, "storage.aws.access.key.id=hunter2"):                        "aws.secret.access.key: it is not set",
		with(s3, "storage.aws.certificate.check.enabled=false"):              "aws.certificate.check.enabled",
		with(s3, "storage.aws.credentials.provider.class=com.Mine"):          "aws.credentials.provider.class",
		with(s3, "storage.proxy.host=socks"):                                 "proxy.host",
		with(s3[:2], "storage.s3.endpoint.url=http://ann:hunter2@127.0.0.1"): "s3.endpoint.url",

		aivenFile("storage.backend.class="+gcsBackend, "storage.gcs.bucket.name=b", `storage.gcs.credentials.json={"type":"hunter2"}`): "gcs.credentials.json",
	} {
		b := broker(t, text)
		name, err := b.Layout()
		if err == nil {
			_, err = b.OpenStore(t.Context(), name)
		}
		expect(t, text, cmp.Or(err, b.AddKeys(map[string]*rsa.PrivateKey{})), want)
	}
}
