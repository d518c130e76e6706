package main

import (
	"crypto/subtle"
	"io"
	"log"
	"net/http"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// lifetime is how long a consumer can go on reading after its token is withdrawn.
const lifetime = 15 * time.Minute

// newService answers GET /sign?key=KEY with a URL, for one topic of a bucket
// that the Aiven plugin wrote.
func newService(client *s3.Client, bucket, prefix, topic, token string) http.Handler {
	signer := s3.NewPresignClient(client, s3.WithPresignExpires(lifetime))

	// The whole key is matched, since a prefix that fits "orders" would also fit
	// "orders-eu". IDs are 22 characters long.
	allowed := regexp.MustCompile(`^` + regexp.QuoteMeta(prefix+topic) + `-[\w-]{22}/\d+/\d{20}-[\w-]{22}\.(log|indexes|rsm-manifest)$`)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /sign", func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "wrong token", http.StatusUnauthorized)
			return
		}
		key := r.URL.Query().Get("key")
		if !allowed.MatchString(key) {
			http.Error(w, "not an object of topic "+topic, http.StatusForbidden)
			return
		}
		signed, err := signer.PresignGetObject(r.Context(), &s3.GetObjectInput{Bucket: &bucket, Key: &key})
		if err != nil {
			log.Printf("sign %s: %v", key, err)
			http.Error(w, "cannot sign", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, signed.URL)
	})
	return mux
}
