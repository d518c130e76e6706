package dropin

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader/aiven"
)

// dropinNotConsuming are kgo's names that have no bearing on consuming. So are
// the constructors of a ProducerOpt, unless the table has them.
var dropinNotConsuming = strings.Fields(`
	ConcurrentTransactionsBackoff
	HookProduceBatchWritten HookProduceRecordBuffered HookProduceRecordPartitioned HookProduceRecordUnbuffered
	Client.Produce Client.ProduceSync Client.TryProduce Client.Flush Client.AbortBufferedRecords Client.UnsafeAbortBufferedRecords
	Client.BufferedProduceBytes Client.BufferedProduceRecords Client.EnsureProduceConnectionIsOpen Client.ProducerID
	Client.PurgeTopicsFromProducing Client.BeginTransaction Client.EndTransaction Client.EndAndBeginTransaction
	Client.Request Client.RequestSharded Client.RequestCachedMetadata Client.Broker Client.DiscoveredBrokers Client.SeedBrokers
	Client.Ping Client.Context`)

// dropinKgoNames returns kgo's options, hooks and client methods, each with
// whether it is a ProducerOpt.
func dropinKgoNames(t *testing.T) map[string]bool {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/twmb/franz-go/pkg/kgo").Output()
	if err != nil {
		t.Fatal(err)
	}
	paths, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(dir)), "*.go"))
	names := make(map[string]bool)
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				if name := node.Name.Name; strings.HasPrefix(name, "Hook") && name != "Hook" {
					names[name] = false
				}
			case *ast.FuncDecl:
				if results := node.Type.Results; node.Recv == nil && node.Name.IsExported() && results.NumFields() == 1 {
					if result, ok := results.List[0].Type.(*ast.Ident); ok && strings.HasSuffix(result.Name, "Opt") {
						names[node.Name.Name] = result.Name == "ProducerOpt"
					}
				}
			}
		}
	}
	for _, typ := range []reflect.Type{reflect.TypeFor[*kgo.Client](), reflect.TypeFor[*kgo.GroupTransactSession]()} {
		for method := range typ.Methods() {
			names[typ.Elem().Name()+"."+method.Name] = false
		}
	}
	return names
}

// dropinTable returns the verdict on each name in the manual's table.
func dropinTable(t *testing.T) map[string]string {
	manual, err := os.ReadFile("../../../docs/franz-go.md")
	if err != nil {
		t.Fatal(err)
	}
	verdicts := make(map[string]string)
	for _, row := range regexp.MustCompile(`(?m)^\| (.+?) \| (same|differs|refused) \|(.*)\|`).FindAllStringSubmatch(string(manual), -1) {
		if row[2] != "same" && strings.TrimSpace(row[3]) == "" {
			t.Errorf("the row of %s does not say how", row[1])
		}
		for name := range strings.SplitSeq(strings.ReplaceAll(row[1], "`", ""), ", ") {
			if verdicts[name] != "" {
				t.Errorf("%s has two rows", name)
			}
			verdicts[name] = row[2]
		}
	}
	return verdicts
}

func TestDropinTableCoversKgo(t *testing.T) {
	names, table := dropinKgoNames(t), dropinTable(t)
	for name, producing := range names {
		if table[name] == "" && !producing && !slices.Contains(dropinNotConsuming, name) {
			t.Errorf("docs/franz-go.md does not cover kgo's %s", name)
		}
	}
	for name := range table {
		if _, ok := names[name]; !ok {
			t.Errorf("docs/franz-go.md has %s, which kgo does not", name)
		}
	}
}

func TestDropinSessionHasKgosMethods(t *testing.T) {
	for method := range reflect.TypeFor[*kgo.GroupTransactSession]().Methods() {
		if _, ok := reflect.TypeFor[*consumer.GroupTransactSession]().MethodByName(method.Name); !ok {
			t.Errorf("GroupTransactSession lacks %s", method.Name)
		}
	}
}

func TestDropinRefusesByName(t *testing.T) {
	refused := map[string]kgo.Opt{
		"ShareGroup": kgo.ShareGroup("g"), "ShareMaxRecords": kgo.ShareMaxRecords(1), "ShareMaxRecordsStrict": kgo.ShareMaxRecordsStrict(),
		"ShareAckCallback": kgo.ShareAckCallback(func(*kgo.Client, kgo.ShareAckResults) {}),
	}
	reader := aiven.New(memstore.New(), aiven.Options{})
	for name, verdict := range dropinTable(t) {
		if verdict != "refused" || strings.Contains(name, ".") {
			continue
		}
		if refused[name] == nil {
			t.Fatalf("no case for %s", name)
		}
		opts := []kgo.Opt{kgo.ConsumeTopics("in"), refused[name]}
		_, err := consumer.NewClient(reader, opts...)
		_, sessionErr := consumer.NewGroupTransactSession(reader, opts...)
		for _, err := range []error{err, sessionErr} {
			if err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("%s gave %v", name, err)
			}
		}
	}
}

func TestDropinOptsBuildAPlainClient(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 1, 3)
		ours := r.member()
		ours.Close()
		plain, err := kgo.NewClient(ours.Opts()...)
		r.must(err)
		defer plain.Close()
		dropinTake(r, plain, 10)
	})
}
