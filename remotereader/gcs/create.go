package gcs

import (
	"context"
	"io"
	"io/fs"
	"net/http"

	"cloud.google.com/go/storage"
)

// Create implements [remotereader.ObjectCreator]. It needs storage.objects.create.
func (s *Store) Create(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := s.bucket.Object(key).If(storage.Conditions{DoesNotExist: true}).NewWriter(ctx)
	w.ChunkSize = 0 // one request, and no buffer
	w.ContentType = "application/octet-stream"
	// Close would store what has been written so far, so a failed copy is cancelled instead.
	_, err := io.CopyN(w, io.NewSectionReader(body, 0, size), size)
	if err != nil {
		cancel()
		_ = w.Close()
	} else if err = w.Close(); err == nil {
		return nil
	}
	if refusal, _ := refusalOf(err); refusal.Status == http.StatusPreconditionFailed {
		return fs.ErrExist
	}
	return translate(err)
}
