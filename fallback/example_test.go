package fallback_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/ktier/ktier/fallback"
)

// A policy can come from a flag, with flag.TextVar, or from a configuration file.
func ExamplePolicy() {
	var config struct{ Fallback fallback.Policy }
	if err := json.Unmarshal([]byte(`{"Fallback": "20MiB/s"}`), &config); err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Fallback == fallback.Limit(20<<20))
	// Output: true
}
