# A real training loop on 2 to 8 workers, for `muster sandbox --nodes 1 --run-commands`.
# The workers fit a line by gradient descent. They share the weights and the list of batches in
# one SQLite file, so any number of them can come and go, and each batch counts exactly once.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    muster.dev/min-replicas: "2"
    muster.dev/max-replicas: "8"
    muster.dev/cooldown: 3s
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  backoffLimit: 0
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: worker
          image: python:3.11-slim
          resources:
            limits:
              nvidia.com/gpu: 1
          env:
            - name: BATCHES
              value: "1200"
            - name: RUN
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            # The sandbox's pods share this machine's files. Real ones need a shared volume.
            - name: STORE
              value: /tmp/muster-train-$(RUN).db
          command:
            - python
            - -uc
            - |
              import os, random, sqlite3, time

              rank, batches = int(os.environ["JOB_COMPLETION_INDEX"]), int(os.environ["BATCHES"])
              db = sqlite3.connect(os.environ["STORE"], timeout=60)
              db.executescript("""
                  PRAGMA synchronous = OFF;
                  CREATE TABLE IF NOT EXISTS model (id PRIMARY KEY, slope, offset, steps);
                  CREATE TABLE IF NOT EXISTS batch (id PRIMARY KEY, taken, worker);
                  INSERT OR IGNORE INTO model VALUES (0, 0.0, 0.0, 0);
              """)
              with db:
                  todo = [(n,) for n in range(batches)]
                  db.executemany("INSERT OR IGNORE INTO batch VALUES (?, 0, NULL)", todo)

              def take_batch():
                  """The batch of a worker that was stopped is taken again in the end."""
                  with db:
                      return db.execute("""
                          UPDATE batch SET taken = ? WHERE id =
                              (SELECT id FROM batch WHERE worker IS NULL ORDER BY taken LIMIT 1)
                          RETURNING id""", [time.time()]).fetchone()

              while batch := take_batch():
                  slope, offset = db.execute("SELECT slope, offset FROM model").fetchone()
                  data = random.Random(batch[0])
                  xs = [data.gauss(0, 1) for _ in range(256)]
                  errors = [slope * x + offset - (3 * x + 2 + data.gauss(0, 0.1)) for x in xs]
                  gradient = sum(e * x for e, x in zip(errors, xs)) / 256, sum(errors) / 256
                  time.sleep(0.25)  # A larger model would take this long.
                  with db:
                      mark = "UPDATE batch SET worker = ? WHERE id = ? AND worker IS NULL"
                      if db.execute(mark, [rank, *batch]).rowcount:
                          db.execute("""UPDATE model SET steps = steps + 1,
                              slope = slope - 0.05 * ?, offset = offset - 0.05 * ?""", gradient)
                  print(f"batch {batch[0]}: loss {sum(e * e for e in errors) / 256:.4f}")

              slope, offset, steps = db.execute("SELECT slope, offset, steps FROM model").fetchone()
              (workers,) = db.execute("SELECT count(DISTINCT worker) FROM batch").fetchone()
              print(f"done: {steps} of {batches} batches by {workers} workers,",
                    f"y = {slope:.1f}x + {offset:.1f}")
