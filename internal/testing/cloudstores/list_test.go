package cloudstores

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/remotereader"
)

// page answers a request that carries token with keys, in the cloud's format.
func page(t *testing.T, cloud, token, next string, keys ...string) http.HandlerFunc {
	entry := map[string]string{
		"s3":    `<Contents><Key>%s</Key><Size>7</Size></Contents>`,
		"gcs":   `{"name": "%s", "size": "7"}`,
		"azure": `<Blob><Name>%s</Name><Properties><Content-Length>7</Content-Length></Properties></Blob>`,
	}[cloud]
	var entries []string
	for _, key := range keys {
		entries = append(entries, fmt.Sprintf(entry, key))
	}
	body := map[string]string{
		"s3": fmt.Sprintf(`<ListBucketResult><IsTruncated>%v</IsTruncated><NextContinuationToken>%s</NextContinuationToken>%s</ListBucketResult>`,
			next != "", next, strings.Join(entries, "")),
		"gcs":   fmt.Sprintf(`{"nextPageToken": "%s", "items": [%s]}`, next, strings.Join(entries, ",")),
		"azure": fmt.Sprintf(`<EnumerationResults><Blobs>%s</Blobs><NextMarker>%s</NextMarker></EnumerationResults>`, strings.Join(entries, ""), next),
	}[cloud]

	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if got := cmp.Or(query.Get("continuation-token"), query.Get("pageToken"), query.Get("marker")); got != token {
			t.Errorf("the request has token %q, want %q", got, token)
		}
		text(body)(w, r)
	}
}

func TestListings(t *testing.T) {
	for _, c := range clients {
		if c.cloud == "signedurl" {
			continue
		}
		for _, s := range []struct {
			name     string
			replies  replies
			keys     []string
			want     error
			requests int64
		}{
			{"short and empty pages", replies{
				page(t, c.cloud, "", "1"),
				page(t, c.cloud, "1", "2", "a"),
				refuse(429, "", ""),
				page(t, c.cloud, "2", "3"),
				page(t, c.cloud, "3", "4", "b", "c"),
				page(t, c.cloud, "4", ""),
			}, []string{"a", "b", "c"}, nil, 6},
			{"cut page", replies{partly(10, hangUp), page(t, c.cloud, "", "", "a")}, []string{"a"}, nil, 2},
			{"no bucket", replies{refuse(404, "NoSuchBucket", "")}, nil, remotereader.ErrMissing, 1},
			{"denied", replies{refuse(403, "AccessDenied", "")}, nil, remotereader.ErrDenied, 1},
			{"a web page", replies{text("<html><body>Sign in</body></html>")}, nil, remotereader.ErrUnavailable, 3},
		} {
			t.Run(s.name+"/"+c.name, func(t *testing.T) {
				server := serve(t, s.replies...)
				var keys []string
				var last error
				for page, err := range remotereader.NewBucket(c.store(t, server.URL), quick).List(t.Context(), remotereader.ListQuery{}) {
					for _, object := range page.Objects {
						keys = append(keys, object.Key)
					}
					last = err
				}
				checkOutcome(t, last, s.want)
				if n := server.requests.Load(); !slices.Equal(keys, s.keys) || n != s.requests {
					t.Errorf("got %q in %d requests, want %q in %d", keys, n, s.keys, s.requests)
				}
			})
		}
	}
}
