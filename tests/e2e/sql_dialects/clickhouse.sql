SELECT count(), uniqExact(status), sumIf(qty, status = 'paid'), countIf(qty > 2), avgOrNull(qty), argMax(id, total), COUNT(*), SUM(qty) FROM orders
SELECT quantileExact(0.5)(qty), quantilesExact(0.1, 0.9)(qty), arraySort(groupUniqArray(status)), countDistinct(qty), sumArray([qty, 1]) FROM orders
SELECT `Name`, `order` FROM `Odd Table`
SELECT qty * 2 AS twice, twice + 1 AS more FROM orders WHERE more > 5 ORDER BY twice
SELECT more - 1 AS twice, qty * 2 + 1 AS more FROM orders
SELECT status, sum(qty) AS qty FROM orders GROUP BY status HAVING qty > 3
SELECT toString(id) AS id, length(id) AS n FROM orders
WITH 2 AS least_qty SELECT id FROM orders WHERE qty > least_qty
WITH toDate('2024-02-01') AS since, qty * total AS worth SELECT id, worth FROM orders WHERE placed >= since ORDER BY worth
WITH (SELECT sum(qty) FROM orders) AS whole SELECT status, sum(qty) / whole AS share FROM orders GROUP BY status
WITH sum(qty) AS s SELECT status, s FROM orders GROUP BY status HAVING s > 3
WITH 10 AS low, big AS (SELECT id FROM orders WHERE id > low) SELECT * FROM big WHERE id > low + 1
WITH ids AS (SELECT id FROM payments) SELECT id FROM orders WHERE id IN ids
WITH ids AS (SELECT id FROM payments) SELECT id FROM orders WHERE id IN (ids)
WITH [10, 11] AS ids SELECT id FROM orders WHERE has(ids, id)
SELECT qty > 2 ? 'big' : 'small' AS size FROM orders
SELECT id FROM orders WHERE (qty > 2 AND id > 12 ? 1 : 0) = 1
SELECT sum(qty > 2 ? qty : 0) AS s, max(qty = 1 ? 1 : (qty = 2 ? 20 : 3)) AS m FROM orders
SELECT id FROM orders WHERE qty = 2 AND id = 10 ? 0 : 1
SELECT status, id FROM orders ORDER BY status, id DESC LIMIT 1 BY status
SELECT status, id FROM orders ORDER BY status, id LIMIT 1 BY status LIMIT 2
SELECT status, id FROM orders ORDER BY status, id LIMIT 1, 1 BY status
SELECT status, id FROM orders ORDER BY status, id LIMIT 1 OFFSET 1 BY status
SELECT status, id FROM orders ORDER BY status, id LIMIT 2 BY status LIMIT 2 OFFSET 1
SELECT qty FROM orders ORDER BY qty LIMIT 2 WITH TIES
SELECT id FROM orders ORDER BY id LIMIT 1, 2
SELECT id FROM orders ORDER BY id OFFSET 4
SELECT DISTINCT ON (status) status FROM orders
SELECT status, count() FROM orders GROUP BY ALL
SELECT status, qty, count() FROM orders GROUP BY status, qty WITH ROLLUP
SELECT status, qty, count() FROM orders GROUP BY CUBE (status, qty)
SELECT status, qty, count() FROM orders GROUP BY GROUPING SETS ((status), (qty), ())
SELECT qty, count() AS n FROM orders GROUP BY qty ORDER BY qty WITH FILL FROM 0 TO 9 STEP 1
SELECT id, row_number() OVER (PARTITION BY status ORDER BY id) AS n FROM orders QUALIFY n = 1
SELECT id, lagInFrame(qty) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) AS before FROM orders
SELECT id FROM orders PREWHERE qty > 1 WHERE status = 'paid' OR id = 10
SELECT * EXCEPT (doc, placed) FROM orders
SELECT * EXCEPT doc FROM orders
SELECT id FROM orders UNION DISTINCT SELECT id FROM payments
(SELECT id FROM orders ORDER BY id LIMIT 1) UNION ALL (SELECT id FROM payments ORDER BY id DESC LIMIT 1)
SELECT count() FROM (SELECT id FROM orders UNION ALL SELECT id FROM payments ORDER BY id LIMIT 1)
SELECT id, tag FROM posts ARRAY JOIN tags AS tag
SELECT id, tags FROM posts ARRAY JOIN tags
SELECT id, tag, tags FROM posts LEFT ARRAY JOIN tags AS tag WHERE tag != 'a'
SELECT id, tag, score FROM posts ARRAY JOIN tags AS tag, scores AS score
SELECT id, tag, n FROM posts ARRAY JOIN tags AS tag, arrayEnumerate(tags) AS n
SELECT id, n FROM posts ARRAY JOIN [1, 2] AS n
SELECT id, s FROM posts ARRAY JOIN arrayMap(x -> x + 1, scores) AS s
SELECT id, tags FROM posts ARRAY JOIN tags WHERE tags = 'b'
SELECT arrayJoin(tags) AS tag, count() FROM posts GROUP BY tag
SELECT arrayMap(x -> x * id, scores) AS a, arrayFilter((t, s) -> s > 1, tags, scores) AS b, arrayExists(id -> id > 5, scores) AS c, tags[1], scores[-1], length(tags) FROM posts
SELECT (1, 'a').2 AS a, tuple(id, qty).1 AS b, map('k', qty)['k'] AS c, [1, 2][1] AS d, (id, qty) AS t, t.2 AS e FROM orders
SELECT id FROM orders WHERE id IN [10, 11] OR id IN 12 OR id GLOBAL IN (SELECT 13)
SELECT c.id, o.customer_id FROM customers c ANY LEFT JOIN orders o ON o.customer_id = c.id
SELECT c.id, o.customer_id FROM customers c LEFT ANY JOIN orders o ON o.customer_id = c.id
SELECT name FROM customers ANY INNER JOIN payments ON customer_id = customers.id
SELECT name FROM customers ALL INNER JOIN payments ON customer_id = customers.id
SELECT name FROM customers c LEFT SEMI JOIN orders o ON o.customer_id = c.id
SELECT name FROM customers c LEFT ANTI JOIN orders o ON o.customer_id = c.id
SELECT name FROM customers c SEMI LEFT JOIN orders o ON o.customer_id = c.id
SELECT o.id FROM customers c RIGHT ANTI JOIN orders o ON o.customer_id = c.id
SELECT name, amount FROM customers c GLOBAL JOIN payments p ON p.customer_id = c.id
SELECT o.id, p.id FROM orders o ASOF LEFT JOIN payments p ON o.customer_id = p.customer_id AND o.id >= p.id
SELECT id, amount FROM orders JOIN payments USING id
SELECT number * 2 FROM numbers(3)
SELECT toStartOfMonth(placed) AS m, toYYYYMM(placed), toDate(placed) + 1, dateDiff('day', toDate('2024-01-01'), placed), formatDateTime(placed, '%Y/%m'), DATE_TRUNC('minute', placed) AS t FROM orders
SELECT placed + INTERVAL 1 DAY AS a, placed - INTERVAL '2 hours' AS b, toStartOfInterval(placed, INTERVAL 15 minute) AS c, date_add(month, 1, placed) AS d, extract(YEAR FROM placed) AS e, placed + INTERVAL qty WEEK AS f FROM orders
SELECT DATE '2024-01-01' AS a, TIMESTAMP '2024-01-01 10:00:00' AS b, toDateTime('2024-01-01 10:00:00', 'Asia/Tokyo') AS c
SELECT qty::String AS a, CAST(qty AS Nullable(Float32)) AS b, CAST(qty, 'UInt8') AS c, placed::DateTime64(3, 'UTC') AS d, CAST([1] AS Array(Int64)) AS e, toInt32OrNull(status) AS f, CAST(status AS LowCardinality(String)) AS g, placed::Date AS h, qty::Decimal(9, 2) AS i, 1::Bool AS j, placed::DateTime AS k FROM orders
SELECT JSONExtractInt(doc, 'a'), JSONExtractString(doc, 'b', 'c'), JSONExtract(doc, 'l', 'Array(Int8)'), JSONHas(doc, 'b'), simpleJSONExtractInt(doc, 'a') FROM orders
SELECT 'a\'b\n\\', match(name, '^\w+$'), replaceRegexpAll(name, '(\\w)', '\\1-'), extract(name, '[a-z]+'), name ILIKE 'a%', name LIKE '%\_%' FROM customers
SELECT position(name, 'a') AS a, substring(name, 1, 2) AS b, trim(BOTH 'A' FROM name) AS c, splitByChar(' ', name) AS d, left(name, 1) AS e, name REGEXP '^A' AS f, floor(id / 3, 1) AS g, ceil(id / 3, id) AS h FROM customers WHERE id != 4
SELECT qty DIV 2 AS a, qty MOD 2 AS b, qty == 2 AS c, intDiv(qty, 2) AS d, multiIf(qty < 2, 'a', qty < 5, 'b', 'c') AS e, if(qty > 2, 1, 0) AS f, 0x10 AS g FROM orders
SELECT city IS NULL, id IN (1, 2), NOT vip, id = 1 AND vip AND id < 3, name || 'x', id / 2, -1, [1, 2], (1, 2), CASE WHEN vip THEN 1 ELSE 0 END, id BETWEEN 1 AND 2 FROM customers
SELECT inf AS a, -inf AS b, isNaN(nan) AS c
SELECT id FROM orders WHERE qty = ANY (SELECT id FROM customers)
SELECT id, qty, FROM orders
SELECT toTypeName(qty), toRelativeDayNum(placed), bar(qty, 0, 10, 5), arrayProduct([qty]), roundToExp2(qty), mapFromArrays([1], [qty]), toUnixTimestamp(placed) FROM orders
WITH 2 AS k SELECT id, qty FROM orders ORDER BY k, id DESC
WITH qty + 1 AS qty SELECT qty FROM orders WHERE qty = 3
WITH qty > 1 AS many SELECT o.id FROM orders o JOIN customers c ON c.id = o.qty WHERE many = 1
WITH 1 AS a, a + 1 AS b SELECT a, b, a + b
WITH 5 AS qty SELECT count() FROM (SELECT id FROM orders WHERE qty = 5)
WITH 11 AS id SELECT count() FROM orders WHERE qty IN (SELECT id FROM customers)
WITH (10, 11) AS ids SELECT id FROM orders WHERE id IN ids
WITH 'paid' AS wanted SELECT wanted, count() FROM orders WHERE status = wanted GROUP BY wanted
WITH toStartOfMonth(placed) AS month SELECT month, count() FROM orders GROUP BY month ORDER BY month
WITH 2 AS n SELECT id FROM orders ORDER BY id LIMIT n
SELECT qty > 2 ? id : 0, qty DIV 2, arrayMap(x -> x > 1 ? x : 0, [qty]) AS m FROM orders
SELECT o.id FROM (SELECT c.id, o.id FROM customers c JOIN orders o ON o.customer_id = c.id)
SELECT name FROM customers ANY LEFT JOIN payments USING (id)
SELECT c.id, amount FROM customers c ANY JOIN (SELECT * FROM payments ORDER BY id) p ON p.customer_id = c.id WHERE amount = 50
SELECT o.id, amount FROM orders o ASOF JOIN payments p ON o.customer_id = p.customer_id AND o.id >= p.id WHERE p.method = 'card'
SELECT * FROM posts ARRAY JOIN tags
SELECT * FROM posts ARRAY JOIN tags AS tag
SELECT p.id, p.tags AS tag, name FROM posts p ARRAY JOIN p.tags JOIN customers c ON c.id = p.id
SELECT name, tag FROM posts p JOIN customers c ON c.id = p.id LEFT ARRAY JOIN tags AS tag
SELECT count() FILTER (WHERE qty > 2) AS a, sum(qty) FILTER (WHERE status = 'paid') AS b FROM orders
SELECT c.id, o.qty FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE o.qty = 0
SELECT id FROM customers c JOIN payments p ON p.customer_id = c.id WHERE id = 1
SELECT status AS s, count() AS c FROM orders GROUP BY s ORDER BY c DESC, s LIMIT 1 BY c
SELECT 1, status, count() AS c FROM orders GROUP BY 1, status ORDER BY c DESC, status
SELECT qty - 1, qty - 2, count() FROM orders GROUP BY qty, qty - 1, qty - 2
SELECT `count()` FROM (SELECT count(*) FROM orders)
SELECT sum(qty) AS total, max(orders.total) AS most FROM orders
SELECT id + 1 AS id, id * 2 AS twice FROM orders
SELECT *, qty + 1 AS qty2 FROM orders WHERE qty2 = 3
SELECT * FROM (SELECT id, qty FROM orders) WHERE qty IN (SELECT id AS qty FROM customers)
SELECT sum(qty) AS qty FROM (SELECT qty * 2 AS qty FROM orders)
SELECT id FROM orders WHERE NOT (qty) + 1 = 3
SELECT NOT (vip) = 0 AS a, -(id) + 1 AS b, not(vip) + 1 AS c FROM customers
SELECT c.id + 9 AS k, o.qty FROM customers c JOIN orders o ON o.id = k
SELECT status, qty FROM orders ORDER BY ALL
SELECT splitByChar('a', status) AS parts, part FROM orders ARRAY JOIN parts AS part
SELECT posts.tags AS tags FROM posts ARRAY JOIN tags
SELECT qty + 9 AS qty, amount FROM orders o JOIN payments p ON qty = p.id
SELECT qty + 9 AS k, amount FROM orders o JOIN payments p ON k = p.id WHERE p.id = 11
SELECT o.id + 1 AS id, amount FROM orders o JOIN payments p USING (id)
SELECT status, qty FROM orders ORDER BY ALL DESC
SELECT 5 AS qty, n FROM (SELECT sum(qty) AS n FROM orders)
SELECT o.id AS id, p.amount FROM orders o JOIN payments p USING (id)
WITH id + 1 AS n SELECT arrayMap(id -> id + n, [100]) AS a FROM orders
WITH s * 2 AS n SELECT arrayMap(x -> x + n, [100]) AS a FROM posts ARRAY JOIN scores AS s
SELECT s + 1 AS s FROM posts ARRAY JOIN scores AS s WHERE s > 3
SELECT upper(tag) AS tag, count() FROM posts ARRAY JOIN tags AS tag GROUP BY tag
